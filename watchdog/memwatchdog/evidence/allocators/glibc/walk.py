"""Walks every chunk of a glibc heap that is in use and changing."""

import struct
from array import array
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memwatchdog.evidence.allocators.glibc.arenas import (
    HEAP_SPAN,
    Arena,
    Inconsistent,
    arenas,
    fast_chunks,
    find_main_arena,
    find_mapped_total,
    thread_heaps,
)
from memwatchdog.evidence.elf.module import Modules
from memwatchdog.evidence.memory import PAGE_BYTES
from memwatchdog.model.mapping import Mapping
from memwatchdog.model.units import KIB
from memwatchdog.probe.procfs import ProcFS

Ints = NDArray[np.int64]

_WINDOW_BYTES = 1024 * KIB
_WINDOW_CHUNKS = 6000
_RETRIES = 12
_MIN_CHUNK = 32
_IS_MAPPED = 2
_START_BRK_FIELD = 44


class Chunks(NamedTuple):
    """Neighbouring chunks, in order. A chunk's block begins 16 bytes after its start."""

    starts: Ints
    sizes: Ints
    in_use: NDArray[np.bool_]
    mapped: bool = False


class Heap:
    """`pause` is called every few milliseconds of work, for a caller that has other duties."""

    def __init__(self, procfs: ProcFS, modules: Modules, main: Arena) -> None:
        self.procfs = procfs
        self.modules = modules
        self.memory = modules.memory
        self.main = main
        self.pause: Callable[[], None] = lambda: None
        self.arena_count = 0
        self.top_bytes = 0
        """The unused ends of the arenas, as of the last walk."""
        self._buffer = bytearray(_WINDOW_BYTES + 16)
        self._mapped: list[Chunks] = []
        library = modules.at(main.address)
        self._mapped_total = library and find_mapped_total(library, self._first_break())

    @classmethod
    def find(cls, procfs: ProcFS, modules: Modules) -> "Heap | None":
        main = find_main_arena(modules)
        return cls(procfs, modules, main) if main else None

    def fast_chunks(self) -> Ints:
        found = [fast_chunks(self.memory, arena) for arena in arenas(self.memory, self.main)]
        return np.array(sorted(set().union(*found)), np.int64)

    def walk(self) -> Iterator[Chunks]:
        """Yield all chunks but each arena's top. Raises Inconsistent."""
        every = arenas(self.memory, self.main)
        self.arena_count, self.top_bytes = len(every), 0
        taken = set()
        for arena in every:
            fast = np.array(sorted(fast_chunks(self.memory, arena)), np.int64)
            for first in self._first_chunks(arena):
                if arena != self.main:
                    taken.add(first & -HEAP_SPAN)
                for chunks in self._walk_from(first, arena):
                    low, high = fast.searchsorted([chunks.starts[0], chunks.starts[-1] + 1])
                    if high > low:
                        chunks.in_use[np.isin(chunks.starts, fast[low:high])] = False
                    yield chunks
        if not self._mapped_are_known():
            mappings = filter(_is_anonymous, list(self.procfs.maps(self.memory.pid)))
            self._mapped = [c for mapping in mappings for c in self._mapped_chunks(mapping, taken)]
        yield from self._mapped

    def _mapped_are_known(self) -> bool:
        """Finding them means reading every anonymous page, which holds up the process's mmap."""
        total = self.memory.word(self._mapped_total) if self._mapped_total else None
        if total != sum(int(chunks.sizes.sum()) for chunks in self._mapped):
            return False
        return all(
            self.memory.gather((chunks.starts + 8).tolist(), 8)
            == (chunks.sizes + _IS_MAPPED).tobytes()
            for chunks in self._mapped
        )

    def _first_break(self) -> int:
        stat = self.procfs.read(self.memory.pid, "stat").rpartition(b") ")[2].split()
        return int(stat[_START_BRK_FIELD])

    def _first_chunks(self, arena: Arena) -> list[int]:
        if arena != self.main:
            return [first for first, _ in thread_heaps(self.memory, arena)]
        size = arena.system_bytes(self.memory)
        if not size:
            return []
        start, top = self._first_break(), arena.top(self.memory)
        # A static program takes its thread-local storage from the break before malloc starts.
        late = top + ((self.memory.word(top + 8) or 0) & -16) - size
        starts_there = (self.memory.word((start + 15 & -16) + 8) or 0) & 7 == 1
        return [(start if starts_there or late < start else late) + 15 & -16]

    def _walk_from(self, at: int, arena: Arena) -> Iterator[Chunks]:
        """A window is copied while the heap changes, so one that makes no sense is read again.

        The chunk at its start may have merged with a neighbour by then. So the last window is
        held back, and failures go back to its start.
        """
        held: Chunks | None = None
        failures, furthest, window = 0, at, 64 * KIB
        while True:
            self.pause()
            try:
                chunks, following = self._window(at, window, arena)
            except Inconsistent:
                failures, window = failures + 1, max(window // 4, KIB) & -16
                if failures > _RETRIES:
                    raise
                if held and failures > 1:
                    at, held = int(held.starts[0]), None
                continue
            if held:
                yield held
            held = chunks if len(chunks.starts) else None
            if following is None:
                yield from [held] if held else []
                return
            if following > furthest:
                failures, furthest = 0, following
            # Among large blocks, copying what lies between the headers would be wasted.
            spacing = (following - at) // max(len(chunks.starts), 1)
            dense = min(16 * window, _WINDOW_CHUNKS * spacing & -16, _WINDOW_BYTES)
            at, window = following, KIB if spacing > 16 * KIB else max(dense, KIB)

    def _window(self, start: int, size: int, arena: Arena) -> tuple[Chunks, int | None]:
        """Return the chunks that begin in a window, and where the next begins, if one does."""
        top = arena.top(self.memory)
        view = memoryview(self._buffer)
        if not (count := self.memory.read_into(start, view[:size]) // 16 * 2):
            raise Inconsistent(start)
        words = view[: 8 * count].cast("Q")
        indexes, at = array("q"), 1
        add = indexes.append
        while at < count and (step := words[at] >> 4 << 1) >= 4:
            add(at)
            at += step
        found = np.frombuffer(indexes, np.int64)
        heads = np.frombuffer(words, np.int64)[found]
        starts, sizes = start + 8 * (found - 1), heads & -16
        following = start + 8 * (at - 1)
        wrong = (heads & (8 | _IS_MAPPED) != 0) | (sizes <= 0) | (sizes > 2**46)
        ends = np.flatnonzero((starts == top) | (starts + sizes == self._end(start, arena)))
        if len(ends) and not wrong[: ends[0] + 1].any():
            last = int(ends[0])
            self.top_bytes += int(sizes[last])
            return Chunks(starts[:last], sizes[:last], heads[1 : last + 1] & 1 == 1), None
        after = words[at] if at < count else self.memory.word(following + 8)
        strays = arena != self.main and (following ^ start) >= HEAP_SPAN
        if wrong.any() or after is None or strays:
            raise Inconsistent(int(starts[wrong][0]) if wrong.any() else following)
        chunks = Chunks(starts, sizes, np.append(heads, after & 1)[1:] & 1 == 1)
        if after & -16 >= _MIN_CHUNK:
            return chunks, following
        return chunks, self._after_fence(following, arena)

    def _end(self, inside: int, arena: Arena) -> int:
        """Return where the top chunk ends, which holds still while its start moves."""
        if arena != self.main:
            heap = inside & -HEAP_SPAN
            return heap + (self.memory.word(heap + 16) or 0)
        top = arena.top(self.memory)
        return top + ((self.memory.word(top + 8) or 0) & -16)

    def _after_fence(self, fence: int, arena: Arena) -> int | None:
        """Tiny chunks close a thread's full heap, or the main one where others moved the break."""
        if arena != self.main:
            if 0 < self._end(fence, arena) - fence <= _MIN_CHUNK:
                return None
            raise Inconsistent(fence)
        _, first, _, second = struct.unpack("<4Q", self.memory.gather([fence], 32))
        if first & -16 != 16 or second != 17:
            raise Inconsistent(fence)
        raise Unwalkable(fence)

    def _mapped_chunks(self, mapping: Mapping, taken: set[int]) -> Iterator[Chunks]:
        """Large blocks have mappings of their own, which the kernel merges with neighbours."""
        resume = mapping.start
        if mapping.start & -HEAP_SPAN in taken:
            resume = (mapping.start & -HEAP_SPAN) + HEAP_SPAN
        starts, sizes = [], []
        for pages in self._touched_pages(resume, mapping.end):
            self.pause()
            pages = pages[pages >= resume]
            heads = np.frombuffer(self.memory.gather(pages.tolist(), 16), np.int64).reshape(-1, 2)
            likely = (heads[:, 0] == 0) & (heads[:, 1] % PAGE_BYTES == _IS_MAPPED)
            for page, head in zip(pages[likely].tolist(), heads[likely, 1].tolist(), strict=True):
                if resume <= page < page + head - _IS_MAPPED <= mapping.end:
                    resume = page + head - _IS_MAPPED
                    starts.append(page)
                    sizes.append(resume - page)
        if starts:
            yield Chunks(np.array(starts), np.array(sizes), np.ones(len(starts), np.bool_), True)

    def _touched_pages(self, start: int, end: int) -> Iterator[Ints]:
        batch: list[int] = []
        for low, high in self.memory.touched(start, end) if start < end else ():
            for piece in range(low, high, 1024 * PAGE_BYTES):
                batch += range(piece, min(high, piece + 1024 * PAGE_BYTES), PAGE_BYTES)
                if len(batch) >= 1024:
                    yield np.array(batch, np.int64)
                    batch = []
        if batch:
            yield np.array(batch, np.int64)


class Unwalkable(Exception):
    """The main arena is in pieces, and nothing records where the next one starts."""


def _is_anonymous(mapping: Mapping) -> bool:
    return mapping.perms == "rw-p" and (not mapping.path or mapping.path.startswith("[anon:"))
