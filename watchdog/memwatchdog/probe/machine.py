"""Readings of the whole machine."""

import os
import re
import stat
import time
from pathlib import Path
from typing import NamedTuple

_ZRAM_ROW = re.compile(rb"^\S*/zram\d+\S*\s+partition\s+(\d{1,20})\s+(\d{1,20})", re.MULTILINE)
"""In /proc/swaps. From another mount namespace the device shows as /zram0."""


def read_small(path: str | Path, max_bytes: int = 16 * 1024) -> bytes:
    """Return the start of a file, or nothing. A FIFO put in its place cannot hold us up."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        return b""
    try:
        return os.pread(descriptor, max_bytes, 0)
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def open_regular(path: str | Path, inode: int | None = None) -> int:
    """Return a descriptor, or raise OSError unless it is a regular file, and that inode if given.

    It looks before it opens. A process controls its own paths, and may have put a FIFO there or a
    link to a device, which merely opening can set off.
    """
    handle = os.open(path, os.O_PATH)
    try:
        found = os.fstat(handle)
        if not stat.S_ISREG(found.st_mode) or inode not in (None, found.st_ino):
            raise OSError(f"{path} is not the file that was expected")
        return os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)
    finally:
        os.close(handle)


def read_number(path: str | Path) -> int | None:
    text = read_small(path, 32).strip()
    return int(text) if text.isdigit() else None


def field(text: bytes, name: bytes) -> int | None:
    """Return the number after `name` in a file of "name value" or "name: value kB" lines."""
    match = re.search(rb"\n" + name + rb"[: ][ \t]*(\d{1,20})( kB)?", b"\n" + text)
    return int(match[1]) * (1024 if match[2] else 1) if match else None


class MachineMemory(NamedTuple):
    total_bytes: int
    available_bytes: int
    swap_free_bytes: int
    reclaimable_slab_bytes: int
    shmem_bytes: int
    zram_free_bytes: int = 0

    @property
    def disk_swap_free_bytes(self) -> int:
        """The swap that adds to the machine's memory.

        zram fills that same memory, and how well a leak will compress cannot be known. It is room
        for a cgroup, which is not charged for it, but not for the machine.
        """
        return max(self.swap_free_bytes - self.zram_free_bytes, 0)


def read_memory(proc_root: Path) -> MachineMemory | None:
    text = read_small(f"{proc_root}/meminfo")
    total, available = field(text, b"MemTotal"), field(text, b"MemAvailable")
    if total is None or available is None:
        return None
    swap, slab, shmem = (
        field(text, name) or 0 for name in (b"SwapFree", b"SReclaimable", b"Shmem")
    )
    zram = _ZRAM_ROW.findall(read_small(f"{proc_root}/swaps")) if swap else []
    zram_free = sum(int(size_kib) - int(used_kib) for size_kib, used_kib in zram) * 1024
    return MachineMemory(total, available, swap, slab, shmem, zram_free)


def read_paging(proc_root: Path) -> tuple[object, int | None]:
    """Return a value that changes whenever anything is swapped, and the count of OOM kills."""
    vmstat = read_small(f"{proc_root}/vmstat")
    swap_free = field(read_small(f"{proc_root}/meminfo"), b"SwapFree")
    moves = (swap_free, *(field(vmstat, name) for name in (b"pswpin", b"pswpout", b"zswpout")))
    return (moves if swap_free is not None else object()), field(vmstat, b"oom_kill")


def read_max_map_count(proc_root: Path) -> int | None:
    return read_number(f"{proc_root}/sys/vm/max_map_count")


def read_newest_pid(proc_root: Path) -> int | None:
    """Return the last pid handed out. While it stays the same, no process has started."""
    last = read_small(f"{proc_root}/loadavg", 128).split()[-1:]
    return int(last[0]) if last and last[0].isdigit() else None


def clock_offset() -> float:
    """Return what turns the monotonic clock into Unix seconds, as of now."""
    return round(time.time() - time.monotonic(), 3)
