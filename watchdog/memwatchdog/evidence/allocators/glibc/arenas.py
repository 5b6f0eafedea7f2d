"""Finds glibc's arenas by their shape, and the ranges of chunks that each one owns."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from memwatchdog.evidence.elf.module import Module, Modules
from memwatchdog.evidence.memory import Memory
from memwatchdog.model.units import MIB
from memwatchdog.probe.malloc_totals import ARENA_END, LAST_BIN, NEXT_ARENA, SYSTEM_BYTES

_HEAP_SPANS = tuple(MIB << shift for shift in range(3, 13))
"""Each heap of a thread's arena is aligned to its largest size. That is 64 MiB, or with
glibc.malloc.hugetlb four huge pages."""

_MAX_ARENAS = 4096
_MAX_HEAPS = 16_384
_MAX_DATA_BYTES = 16 * MIB
_NONCONTIGUOUS = 2  # In the flags, which follow the lock at the arena's start.
_MIN_PAGE_BYTES = 4096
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
        return self.top_field + ARENA_END

    def top(self, memory: Memory) -> int:
        return memory.word(self.top_field) or 0

    def system_bytes(self, memory: Memory) -> int:
        return memory.word(self.top_field + SYSTEM_BYTES) or 0

    def is_contiguous(self, memory: Memory) -> bool:
        """False once malloc has had to map memory for the main arena, and not extend the break."""
        return not (memory.word(self.address) or 0) >> 32 & _NONCONTIGUOUS


class ChunkRun(NamedTuple):
    """Chunks that follow each other, up to the arena's top or a fencepost."""

    first: int
    arena: Arena
    heap_info: int = 0
    """Where the header of a thread's heap lies. Zero in the main arena."""
    limit: int = 0
    """Where its memory ends, if that is known."""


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
        yield start + 8 * index - LAST_BIN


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
        total, peak, base = words[2:-2], words[3:-1], words[4:]
        fits = (words[:-4].view(np.int32).reshape(-1, 2) == _DEFAULT_MMAP_MAX).any(axis=1)
        fits &= (total >= 0) & (total <= peak) & ((total | peak) % _MIN_PAGE_BYTES == 0)
        # The base is the first break, unless the program is static or malloc maps its main heap.
        for index in sorted(
            np.flatnonzero(fits)[:16].tolist(), key=lambda at: base[at] != first_break
        ):
            if module.memory.word(int(base[index])) is not None:
                return int((start & -8) + 8 * (index + 2))
    return None


def arenas(memory: Memory, main: Arena) -> list[Arena]:
    lead, found, seen = main.top_field - main.address, [main], {0}
    while (address := memory.word(found[-1].top_field + NEXT_ARENA)) != main.address:
        if not address or address in seen or len(found) > _MAX_ARENAS:
            raise Inconsistent(found[-1].address)
        if memory.word(address & -_HEAP_SPANS[0]) != address:
            raise Inconsistent(found[-1].address)
        seen.add(address)
        found.append(Arena(address, address + lead))
    return found


def thread_heaps(memory: Memory, arena: Arena) -> list[ChunkRun]:
    """Return the heaps of an arena other than the main one."""
    header_bytes, top = arena.address % _HEAP_SPANS[0], arena.top(memory)
    starts = (top & -span for span in _HEAP_SPANS)
    heap = next((start for start in starts if memory.word(start) == arena.address), None)
    if heap is None:
        raise Inconsistent(top)
    found: list[ChunkRun] = []
    while heap:
        owner, previous, size, usable = struct.unpack("<4Q", memory.gather([heap], 32))
        is_sound = size <= usable <= _HEAP_SPANS[-1] and not previous % _HEAP_SPANS[0]
        if owner != arena.address or not is_sound or len(found) > _MAX_HEAPS:
            raise Inconsistent(heap)
        first = (heap + header_bytes if previous else arena.end) + 15 & -16
        found.append(ChunkRun(first, arena, heap, heap + usable))
        heap = previous
    return found
