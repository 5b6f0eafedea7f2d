"""Tells a library's .bss from an anonymous mapping that merely lies behind the library."""

import struct
from functools import lru_cache

from memwatchdog.model.mapping import Mapping
from memwatchdog.model.regions import BssCheck
from memwatchdog.model.units import KIB
from memwatchdog.probe.machine import open_regular
from memwatchdog.probe.procfs import ProcFS

_SURELY_BSS_BYTES = 64 * KIB
"""Too small a mapping to be worth opening a file for."""
_PROGRAM_HEADER = struct.Struct("<I28xQQ8x")  # Type, size in the file, size in memory.
_PT_LOAD = 1


def bss_check(procfs: ProcFS, pid: int) -> BssCheck:
    """The kernel merges a .bss with its neighbour, so the mapping goes to the larger part."""

    def is_bss(data: Mapping, anonymous: Mapping) -> bool:
        if anonymous.size_bytes <= _SURELY_BSS_BYTES:
            return True
        declared = _declared_bytes(procfs.path(pid, "root") + data.path, data.inode)
        return declared is None or anonymous.size_bytes <= 2 * declared

    return is_bss


@lru_cache(maxsize=1024)
def _declared_bytes(path: str, inode: int) -> int | None:
    try:
        with open(open_regular(path, inode), "rb", buffering=0) as file:
            return parse_bss_bytes(file.read(4096) or b"")
    except (OSError, ValueError):
        return None


def parse_bss_bytes(head: bytes) -> int | None:
    """Return how much zeroed memory a 64-bit ELF file asks for, from its first page."""
    if not head.startswith(b"\x7fELF\x02\x01") or len(head) < 64:
        return None
    start, entry_bytes, count = struct.unpack_from("<Q14xHH", head, 32)
    table = head[start : start + count * entry_bytes]
    if entry_bytes != _PROGRAM_HEADER.size or len(table) != count * entry_bytes:
        return None
    segments = _PROGRAM_HEADER.iter_unpack(table)
    return max((size - stored for kind, stored, size in segments if kind == _PT_LOAD), default=None)
