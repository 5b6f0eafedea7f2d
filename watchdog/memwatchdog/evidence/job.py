"""What every capture is given and gives back, and the rules that all of them keep."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from memwatchdog.model.errors import CannotDo
from memwatchdog.model.process import ProcessKey
from memwatchdog.model.units import format_duration, format_size
from memwatchdog.probe.procfs import ProcFS
from memwatchdog.store import retention
from memwatchdog.store.files import PARTIAL_SUFFIX, opened_folder, publish

if TYPE_CHECKING:
    from memwatchdog.model.census import Census
    from memwatchdog.model.incident import BlamedLibrary, Incident

Progress = Callable[[str, float | None], None]
"""Told the stage, and the share of it that is done where that is known."""

_WORKSPACE_PREFIX = ".memwatchdog-dump-"


class Refused(CannotDo):
    """The dump would cost more than was allowed."""


class PauseTooLong(Refused):
    def __init__(self, pid: int, max_pause_s: float, likely_s: float | None = None) -> None:
        limit = format_duration(max_pause_s)
        super().__init__(
            f"The dump would pause process {pid} for about {format_duration(likely_s)}, "
            f"and max_pause is {limit}"
            if likely_s is not None
            else f"The dump was abandoned, and process {pid} resumed, at the max_pause of {limit}",
            "Raise max_pause, or use a method that pauses less: core, or heap for no pause at all",
        )


class NoRoom(Refused):
    def __init__(self, needed_bytes: int, room: str, remedy: str) -> None:
        super().__init__(f"The dump needs {format_size(needed_bytes)}, and {room}", remedy)


class Estimate(NamedTuple):
    size_bytes: int
    """Before compression."""
    pause_seconds: float


class Permission(NamedTuple):
    """What a method is able to do here, for `doctor`."""

    detail: str = ""
    """Empty where the estimate says it all."""
    remedy: str | None = None
    is_limited: bool = False
    """It would run, but give less than it can."""


class Evidence(NamedTuple):
    files: tuple[Path, ...]
    pause_seconds: float
    detail: str
    core: Path | None = None
    """The file for a debugger, if there is one."""
    census: "Census | None" = None
    blamed: "tuple[BlamedLibrary, ...]" = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    procfs: ProcFS
    key: ProcessKey
    folder: Path
    max_pause_s: float
    compress: bool = False
    state_dir: Path | None = None
    """Where the pause marker goes; by default into `folder`."""
    quota_bytes: int | None = None
    """Given when `folder` is an incident's: the most that it and its siblings may hold."""
    incident: "Incident | None" = None
    """The alert that the daemon is capturing for."""
    progress: Progress = lambda stage, done: None

    @property
    def pid(self) -> int:
        return self.key.pid

    def room_bytes(self) -> int:
        """Return how much may be written without deleting anything."""
        free = retention.free_bytes(self.folder)
        if self.quota_bytes is None:
            return free
        return max(min(free, self.quota_bytes - retention.used_bytes(self.folder.parent)), 0)

    def admit(self, estimate: Estimate) -> None:
        """Refuse a dump that will not fit its limits; otherwise make room for it."""
        if estimate.pause_seconds > self.max_pause_s:
            raise PauseTooLong(self.pid, self.max_pause_s, estimate.pause_seconds)
        needed, quota = estimate.size_bytes, self.quota_bytes
        if quota is not None and retention.make_room(
            self.folder.parent, quota, needed, keep=self.folder
        ):
            return
        if needed > self.room_bytes():
            raise self.no_room(needed)

    def no_room(self, needed_bytes: int) -> NoRoom:
        free = retention.free_bytes(self.folder)
        if self.quota_bytes is not None and self.room_bytes() < free:
            room = f"that does not fit the max_disk of {format_size(self.quota_bytes)}"
            return NoRoom(needed_bytes, room, "Raise capture.max_disk")
        room = f"the disk under {self.folder} has {format_size(free)} to spare"
        return NoRoom(needed_bytes, room, "Free some space or choose another folder")

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        """Yield a private folder, in which nobody can plant a link, for unverified files."""
        retention.remove_abandoned(self.folder, f"{_WORKSPACE_PREFIX}*{PARTIAL_SUFFIX}")
        path = Path(tempfile.mkdtemp(PARTIAL_SUFFIX, _WORKSPACE_PREFIX, self.folder))
        with opened_folder(path) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield path
            finally:
                shutil.rmtree(path, ignore_errors=True)

    def publish(self, files: dict[str, Path]) -> tuple[Path, ...]:
        """Give verified files their names, with "{}" as the pid, beside any earlier dump's."""
        for path in files.values():
            path.chmod(0o600)
            with path.open("rb") as file:
                os.fsync(file.fileno())
        with opened_folder(self.folder) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for attempt in count(1):
                tag = f"{self.pid}" if attempt == 1 else f"{self.pid}-{attempt}"
                finals = tuple(self.folder / name.format(tag) for name in files)
                if not any(map(os.path.lexists, finals)):
                    break
            for path, final in zip(files.values(), finals, strict=True):
                publish(path, final)
        return finals
