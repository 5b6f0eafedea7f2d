"""The most memory that a service has had, between its samples too."""

from contextlib import suppress

from memwatchdog.model.errors import CannotDo
from memwatchdog.model.units import KIB
from memwatchdog.probe.procfs import ProcFS
from memwatchdog.watcher.process import WatchedProcess
from memwatchdog.watcher.service import WatchedService


class Peak:
    """The kernel keeps each process's high-water mark, so a spike shows after it has passed."""

    def __init__(self, *, since_birth: bool) -> None:
        """`since_birth` counts what a process reached before it was first looked at."""
        self.bytes = 0
        self._since_birth = since_birth
        self._procfs = ProcFS()
        self._marks: dict[WatchedProcess, tuple[int, int]] = {}
        """Each member's last high-water mark, and its file cache then."""

    def observe(self, service: WatchedService) -> None:
        before, self._marks, spike = self._marks, {}, 0
        for member in service.members:
            with suppress(CannotDo, KeyError):
                status = self._procfs.status(member.found.view)
                mark, resident, files = (
                    int(status[name].split()[0]) * KIB for name in ("VmHWM", "VmRSS", "RssFile")
                )
                self._marks[member] = mark, files
                old_mark, old_files = before.get(member, (0 if self._since_birth else mark, files))
                if mark > old_mark:  # A file that was mapped and has been let go is no spike.
                    spike = max(spike, mark - resident - max(old_files - files, 0))
        self.bytes = max(self.bytes, (service.sample.memory_bytes or 0) + spike)
