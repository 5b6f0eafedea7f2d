"""The cheap counters that are read for every process on every tick."""

import os
import re
from typing import NamedTuple

from memwatchdog.model.errors import ProcessGone
from memwatchdog.model.sample import Correction, Sample
from memwatchdog.probe.procfs import ProcFS, Stat, explained

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_STATUS_FIELD = re.compile(rb"\n(VmSize|VmRSS|RssAnon|RssFile|RssShmem|VmSwap):\s*(\d{1,20}) kB")


class Counters(NamedTuple):
    rss_bytes: int
    anon_bytes: int | None
    file_bytes: int | None
    shmem_bytes: int | None
    swap_bytes: int | None
    virtual_bytes: int

    def as_sample(self, time: float, correction: Correction | None = None) -> Sample:
        retained = correction and correction.apply(
            self.anon_bytes or 0, self.swap_bytes or 0, self.shmem_bytes or 0
        )
        return Sample(
            time,
            rss_bytes=self.rss_bytes,
            anon_bytes=self.anon_bytes,
            file_bytes=self.file_bytes,
            shmem_bytes=self.shmem_bytes,
            swap_bytes=self.swap_bytes,
            virtual_bytes=self.virtual_bytes,
            retained_bytes=retained,
        )


def parse_status(text: bytes) -> Counters | None:
    """Return None for a process without memory: a zombie or a kernel thread."""
    found = {name: int(kib) * 1024 for name, kib in _STATUS_FIELD.findall(text)}
    if b"VmRSS" not in found or b"VmSize" not in found:
        return None
    kinds = map(found.get, (b"RssAnon", b"RssFile", b"RssShmem", b"VmSwap"))
    return Counters._make((found[b"VmRSS"], *kinds, found[b"VmSize"]))


class CounterReader:
    """Reads one program run by one process; an exit or an exec raises ProcessGone.

    `status` has every counter, but `statm` costs a third to read and a tenth to parse. So statm
    is read each time, and status only for what statm cannot tell: whether shared pages are of
    files or of shared memory, and how much is swapped.
    """

    __slots__ = ("_counters", "_descriptor", "_pages", "_pid", "_procfs", "_stat", "_statm")

    def __init__(self, procfs: ProcFS, pid: int, stat: Stat) -> None:
        self._procfs, self._pid, self._stat = procfs, pid, stat
        self._descriptor: int | None = None
        self._statm = b""
        self._pages = (0, 0, 0, 0)
        self._counters: Counters | None = None

    @property
    def holds_descriptor(self) -> bool:
        return self._descriptor is not None

    def hold_descriptor(self) -> None:
        """Keep statm open. That is faster, and binds the reads to this process, not its pid."""
        with explained(self._pid, "statm"):
            self._descriptor = os.open(
                self._procfs.path(self._pid, "statm"), os.O_RDONLY | os.O_NONBLOCK
            )

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def read(self, swap_moved: bool) -> Counters:
        """Return the same object for as long as nothing changes."""
        if self._descriptor is None:
            self._check_identity()
            statm = self._procfs.read(self._pid, "statm", 256)
        else:
            try:
                statm = os.pread(self._descriptor, 256, 0)
            except ProcessLookupError:
                raise ProcessGone(self._pid) from None
        if statm == self._statm and not swap_moved and self._counters:
            return self._counters
        counters = self._derive(statm, swap_moved)
        if counters != self._counters or not self._counters:
            self._counters = counters
        self._statm = statm
        return self._counters

    def _derive(self, statm: bytes, swap_moved: bool) -> Counters:
        size, resident, shared, code = pages = tuple(map(int, statm.split(None, 4)[:4]))
        (was_size, was_resident, was_shared, was_code), last = self._pages, self._counters
        self._pages = pages  # type: ignore[assignment]
        if size < was_size or resident * 8 < was_resident * 7 or code != was_code:
            if self._stat.shows_image:  # Otherwise it tells nothing, and AppArmor logs the try.
                self._check_identity()  # An exec looks like this.
            if last and code != was_code:  # Seen even where the addresses in stat are hidden.
                raise ProcessGone(self._pid)
        if last and last.anon_bytes is not None and shared == was_shared and not swap_moved:
            rss, anon = resident * PAGE_BYTES, (resident - shared) * PAGE_BYTES
            return last._replace(rss_bytes=rss, anon_bytes=anon, virtual_bytes=size * PAGE_BYTES)
        counters = parse_status(self._procfs.read(self._pid, "status"))
        if counters is None:
            raise ProcessGone(self._pid)
        if counters.anon_bytes is None:  # Before Linux 4.5.
            anon = (resident - shared) * PAGE_BYTES
            return counters._replace(anon_bytes=anon, file_bytes=shared * PAGE_BYTES)
        return counters

    def _check_identity(self) -> None:
        if not self._procfs.stat(self._pid).runs_same_program(self._stat):
            raise ProcessGone(self._pid)
