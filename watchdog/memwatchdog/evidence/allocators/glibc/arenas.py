"""Finds glibc's arenas by their shape, and the ranges of chunks that each one owns."""

import struct
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from memwatchdog.evidence.elf.module import Module, Modules
from memwatchdog.evidence.memory import Memory
from memwatchdog.model.units import KIB, MIB

HEAP_SPAN = 64 * MIB
"""Every heap of a thread's arena is aligned to this, and at most this large."""

_MAX_ARENAS = 4096
_MAX_HEAPS = 16_384
_MAX_DATA_BYTES = 16 * MIB
_MAX_FAST_CHUNKS = 4_000_000
_FAST_WINDOW_BYTES, _FAST_WINDOWS = 32 * KIB, 1024
# In `struct malloc_state`, counted from `top`. What precedes `top` differs between versions.
_LAST_BIN, _NEXT, _SYSTEM_BYTES, _END = 2032, 2064, 2088, 2104
_FASTBINS = 10
_DEFAULT_MMAP_MAX = 65536


class Inconsistent(Exception):
    """The heap changed under the reader, or is damaged."""

    def __init__(self, address: int) -> None:
        super().__init__(f"{address:#x}")
        self.address = address


class Arena(NamedTuple):
    address: int
    top_field: int

    @property
    def end(self) -> int:
        return self.top_field + _END

    def top(self, memory: Memory) -> int:
        return memory.word(self.top_field) or 0

    def system_bytes(self, memory: Memory) -> int:
        return memory.word(self.top_field + _SYSTEM_BYTES) or 0


def is_glibc(module: Module) -> bool:
    return module.exports.find("gnu_get_libc_version") is not None


def find_main_arena(modules: Modules) -> Arena | None:
    """Look in the C library or, for a static program, in the program."""
    holders = [m for m in modules if m.name.startswith(("libc.so", "libc-")) and is_glibc(m)]
    for module in holders or [m for m in modules if m.name == modules.program_name]:
        for start, end in module.data_ranges:
            for top_field in _candidates(modules.memory, start & -8, end):
                if arena := _close_ring(modules.memory, top_field):
                    return arena
    return None


def _candidates(memory: Memory, start: int, end: int) -> Iterator[int]:
    """An empty bin points twice at itself, and the last bin is always empty."""
    data = memory.read(start, min(end - start, _MAX_DATA_BYTES))
    words = np.frombuffer(data, np.int64, len(data) // 8)
    itself = start - 16 + 8 * np.arange(len(words))
    empty = (words[:-1] == itself[:-1]) & (words[1:] == itself[:-1])
    for index in np.flatnonzero(empty[:-2] & ~empty[2:])[::-1][:128].tolist():
        yield start + 8 * index - _LAST_BIN


def _close_ring(memory: Memory, top_field: int) -> Arena | None:
    for lead in (96, 88, 16, 8):
        main = Arena(top_field - lead, top_field)
        try:
            arenas(memory, main)
        except Inconsistent:
            continue
        return main
    return None


def find_mapped_total(module: Module, first_break: int) -> int | None:
    """Return where malloc sums the blocks that it mapped one by one, in `struct malloc_par`."""
    for start, end in module.data_ranges:
        data = module.memory.read(start & -8, min(end - start, _MAX_DATA_BYTES))
        words = np.frombuffer(data, np.int64, len(data) // 8)
        # A word with n_mmaps_max in either half, one more, mmapped_mem, its peak, and sbrk_base.
        fits = (words[:-4].view(np.int32).reshape(-1, 2) == _DEFAULT_MMAP_MAX).any(axis=1)
        fits &= words[4:] == first_break
        for index in np.flatnonzero(fits & (words[2:-2] <= words[3:-1]))[:1].tolist():
            return int((start & -8) + 8 * (index + 2))
    return None


def arenas(memory: Memory, main: Arena) -> list[Arena]:
    lead, found, seen = main.top_field - main.address, [main], {0}
    while (address := memory.word(found[-1].top_field + _NEXT)) != main.address:
        if not address or address in seen or len(found) > _MAX_ARENAS:
            raise Inconsistent(found[-1].address)
        if memory.word(address & -HEAP_SPAN) != address:
            raise Inconsistent(found[-1].address)
        seen.add(address)
        found.append(Arena(address, address + lead))
    return found


def thread_heaps(memory: Memory, arena: Arena) -> list[tuple[int, int]]:
    """Return the first chunk and the end of each heap of an arena other than the main one."""
    header_bytes = arena.address % HEAP_SPAN
    heap, found = arena.top(memory) & -HEAP_SPAN, list[tuple[int, int]]()
    while heap:
        owner, previous, size = struct.unpack("<3Q", memory.gather([heap], 24))
        if (
            owner != arena.address
            or size > HEAP_SPAN
            or previous % HEAP_SPAN
            or len(found) > _MAX_HEAPS
        ):
            raise Inconsistent(heap)
        found.append(((heap + header_bytes if previous else arena.end) + 15 & -16, heap + size))
        heap = previous
    return found


def fast_chunks(memory: Memory, arena: Arena) -> set[int]:
    """Return the chunks in fastbins, which are free although their neighbours do not say so."""
    found: set[int] = set()
    if arena.top_field - arena.address < 8 * _FASTBINS:
        return found
    heads = memory.gather([arena.top_field - 8 * _FASTBINS], 8 * _FASTBINS)
    window = lru_cache(_FAST_WINDOWS)(partial(_window_words, memory))
    for index, chunk in enumerate(struct.unpack(f"<{_FASTBINS}Q", heads)):
        size, masked = 32 + 16 * index, None
        while chunk and not chunk % 16 and chunk not in found and len(found) < _MAX_FAST_CHUNKS:
            words, at = window(chunk // _FAST_WINDOW_BYTES), chunk % _FAST_WINDOW_BYTES >> 3
            if words[at + 1] & -16 != size:
                break
            found.add(chunk)
            link = words[at + 2]
            revealed = link ^ chunk + 16 >> 12  # Links are masked since glibc 2.32.
            if masked is None:
                masked = revealed == 0 or bool(link and _is_chunk(memory, link, revealed, size))
            chunk = revealed if masked else link
    return found


def _window_words(memory: Memory, number: int) -> memoryview:
    """A window may begin before the heap does, so its pages are read one by one."""
    start = number * _FAST_WINDOW_BYTES
    pages = range(start, start + _FAST_WINDOW_BYTES + 1, 4096)
    return memoryview(memory.gather(pages, 4096)).cast("Q")


def _is_chunk(memory: Memory, link: int, revealed: int, size: int) -> bool:
    if revealed % 16 or link % 16:
        return revealed % 16 == 0
    return (memory.word(revealed + 8) or 0) & -16 == size & -16
