"""Reads one process's files under a proc root, and turns failures into errors with remedies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from memwatchdog.model.errors import CannotDo, NotPermitted, ProcessGone
from memwatchdog.model.mapping import Mapping
from memwatchdog.model.process import ProcessKey
from memwatchdog.probe.smaps import parse_smaps

_CHUNK_BYTES = 128 * 1024
_PF_EXITING = 0x00000004
_PF_KTHREAD = 0x00200000


class Stat(NamedTuple):
    comm: str
    state: str
    parent_pid: int
    is_kernel_thread: bool
    is_exiting: bool
    threads: int
    start_ticks: int
    rss_pages: int
    faults: int
    """Of all its threads. Page tables grow by faults, and a fork makes the parent take some."""
    image: tuple[int, int, int]
    """Where code and stack lie. It changes on exec; without ptrace permission it is a constant."""

    @property
    def has_exited(self) -> bool:
        """A zombie leader whose other threads still run is alive."""
        return self.state in "ZX" and self.threads <= 1

    @property
    def shows_image(self) -> bool:
        return bool(self.image[2])

    def runs_same_program(self, earlier: "Stat") -> bool:
        """Say whether there has been neither an exec nor a reuse of the pid since `earlier`."""
        hidden = not (self.shows_image and earlier.shows_image)
        return self.start_ticks == earlier.start_ticks and (hidden or self.image == earlier.image)


def parse_stat(text: bytes) -> Stat | None:
    """Parse /proc/PID/stat. The name may hold anything, so the last bracket ends it."""
    head, _, tail = text.rpartition(b") ")
    fields = tail.split()
    try:
        return Stat(
            comm=os.fsdecode(head.partition(b"(")[2]),
            state=fields[0].decode("latin-1"),
            parent_pid=int(fields[1]),
            is_kernel_thread=bool(int(fields[6]) & _PF_KTHREAD),
            is_exiting=bool(int(fields[6]) & _PF_EXITING),
            threads=int(fields[17]),
            start_ticks=int(fields[19]),
            rss_pages=int(fields[21]),
            faults=int(fields[7]) + int(fields[9]),
            image=(int(fields[23]), int(fields[24]), int(fields[25])),
        )
    except (IndexError, ValueError):
        return None


@contextmanager
def explained(pid: int, what: str) -> Iterator[None]:
    """Raise ProcessGone or NotPermitted in place of the errno that means so."""
    try:
        yield
    except (FileNotFoundError, ProcessLookupError):
        raise ProcessGone(pid) from None
    except PermissionError:
        raise NotPermitted(pid, what) from None


class ProcFS:
    """Every reader raises ProcessGone or NotPermitted where that is what happened."""

    def __init__(self, root: Path = Path("/proc")) -> None:
        self.root = root

    @cached_property
    def boot_id(self) -> str:
        try:
            return (self.root / "sys/kernel/random/boot_id").read_text().strip()
        except OSError:  # Hidden by ProcSubset=pid; start ticks then have to do.
            return "unknown"

    def pids(self) -> list[int]:
        return [int(name) for name in os.listdir(self.root) if name.isdigit()]

    def path(self, pid: int, name: str) -> str:
        return f"{self.root}/{pid}/{name}"

    def chunks(self, pid: int, name: str) -> Iterator[bytes]:
        """Yield a file in large pieces; the kernel hands it over a page at a time."""
        with explained(pid, name), open(self.path(pid, name), "rb", buffering=4096) as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk

    def read(self, pid: int, name: str, max_bytes: int = 16 * 1024) -> bytes:
        """Return the start of a file that the kernel hands over in one read."""
        with explained(pid, name):
            descriptor = os.open(self.path(pid, name), os.O_RDONLY)
            try:
                return os.read(descriptor, max_bytes)
            finally:
                os.close(descriptor)

    def stat(self, pid: int) -> Stat:
        stat = parse_stat(self.read(pid, "stat", 2048))
        if stat is None or stat.has_exited:
            raise ProcessGone(pid)
        return stat

    def live_thread(self, pid: int) -> int:
        """Return the thread to read a process through: the first, unless that one has exited.

        The kernel shows no memory, maps or files for a main thread that has called `pthread_exit`.
        """
        if self.stat(pid).state != "Z":
            return pid
        with explained(pid, "threads"):
            threads = sorted(map(int, os.listdir(self.path(pid, "task"))))
        return next((thread for thread in threads if thread != pid), pid)

    def key(self, pid: int) -> ProcessKey:
        return ProcessKey(self.boot_id, pid, self.stat(pid).start_ticks)

    def is_running(self, key: ProcessKey) -> bool:
        try:
            return self.key(key.pid) == key
        except ProcessGone:
            return False

    def has_memory(self, key: ProcessKey) -> bool:
        """Like is_running, but false while a dying process frees its memory, maybe for seconds."""
        try:
            stat = self.stat(key.pid)
        except CannotDo:
            return False
        runs_without_its_main_thread = stat.state == "Z"
        return stat.start_ticks == key.start_ticks and (
            runs_without_its_main_thread or not stat.is_exiting
        )

    def require(self, key: ProcessKey) -> None:
        """Call right before attaching or signalling: the pid may have been reused."""
        if not self.is_running(key):
            raise ProcessGone(key.pid)

    def status(self, pid: int) -> dict[str, str]:
        lines = os.fsdecode(self.read(pid, "status")).split("\n")
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}

    def arguments(self, pid: int) -> list[str]:
        """Return the first 16 KiB of the command line. This can block on the process's memory."""
        return os.fsdecode(self.read(self.live_thread(pid), "cmdline")).rstrip("\0").split("\0")

    def exe(self, pid: int) -> str:
        with explained(pid, "executable"):
            try:
                return os.readlink(self.path(pid, "exe"))
            except FileNotFoundError:  # Its main thread has exited, which costs a read to know.
                return os.readlink(self.path(self.live_thread(pid), "exe"))

    def smaps(self, pid: int) -> Iterator[Mapping]:
        """Walks the page tables, so it costs the process some milliseconds."""
        return parse_smaps(self.chunks(self.live_thread(pid), "smaps"))

    def maps(self, pid: int) -> Iterator[Mapping]:
        """Cheaper than smaps, but without counters or flags."""
        return parse_smaps(self.chunks(self.live_thread(pid), "maps"))
