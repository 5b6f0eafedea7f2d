"""Reads how much of glibc's heap is free, from its arenas' own lists and without a census."""

import os
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from memwatchdog.model.mapping import Mapping, file_name
from memwatchdog.model.units import KIB

# In `struct malloc_state`, counted from `top`. What precedes `top` differs between versions.
BINS, LAST_BIN, NEXT_ARENA, SYSTEM_BYTES, ARENA_END = 16, 2032, 2064, 2088, 2104
BYTES_BEFORE_TOP = (96, 88, 16, 8)
MAX_CHUNKS = 4000
"""Each costs a read. A heap with more free chunks than this is left to the census."""
_MAX_ARENAS = 256
_MAX_DATA_BYTES = 64 * KIB
_SIZE_MASK = ~0xF


class UnknownHeap(Exception):
    """The heap changed under the reader, is damaged, or has too many free chunks."""


class MainArena(NamedTuple):
    top_field: int
    bytes_before_top: int


class MallocTotals(NamedTuple):
    """Blocks that malloc mapped one by one are in neither: RSS shows those at once."""

    in_use_bytes: int
    free_bytes: int


def find_main_arena(memory: int, maps: Iterable[Mapping]) -> MainArena | None:
    """`memory` is a descriptor of /proc/PID/mem. The arena is known by its shape."""
    for mapping in maps:
        if mapping.perms == "rw-p" and file_name(mapping.path).startswith(("libc.so", "libc-")):
            count = min(mapping.size_bytes, _MAX_DATA_BYTES) // 8
            for top_field in _candidates(mapping.start, _words(memory, mapping.start, count)):
                for lead in BYTES_BEFORE_TOP:
                    if _is_ring(memory, arena := MainArena(top_field, lead)):
                        return arena
    return None


def read_totals(memory: int, main: MainArena) -> MallocTotals:
    system_bytes = free_bytes = chunks = 0
    for top_field in _top_fields(memory, main):
        words = _words(memory, top_field, ARENA_END // 8)
        system_bytes += words[SYSTEM_BYTES // 8]
        free_bytes += _words(memory, words[0] + 8, 1)[0] & _SIZE_MASK
        for offset in range(BINS, LAST_BIN, 16):
            head, chunk = top_field + offset - 16, words[offset // 8]
            while chunk != head:
                if (chunks := chunks + 1) > MAX_CHUNKS:
                    raise UnknownHeap
                size, chunk = _words(memory, chunk + 8, 2)
                free_bytes += size & _SIZE_MASK
    if free_bytes > system_bytes:
        raise UnknownHeap
    return MallocTotals(system_bytes - free_bytes, free_bytes)


def _candidates(start: int, words: tuple[int, ...]) -> Iterator[int]:
    """An empty bin points twice at itself, and the last bin is always empty."""
    empty = {n for n in range(len(words) - 1) if words[n] == words[n + 1] == start + 8 * n - 16}
    return (start + 8 * n - LAST_BIN for n in sorted(empty, reverse=True) if n + 2 not in empty)


def _is_ring(memory: int, main: MainArena) -> bool:
    try:
        return bool(_top_fields(memory, main))
    except UnknownHeap:
        return False


def _top_fields(memory: int, main: MainArena) -> list[int]:
    found = [main.top_field]
    while len(found) <= _MAX_ARENAS:
        following = _words(memory, found[-1] + NEXT_ARENA, 1)[0] + main.bytes_before_top
        if following == main.top_field:
            return found
        found.append(following)
    raise UnknownHeap


def _words(memory: int, address: int, count: int) -> tuple[int, ...]:
    try:
        return struct.unpack(f"<{count}Q", os.pread(memory, 8 * count, address))
    except (OSError, OverflowError, struct.error):
        raise UnknownHeap from None
