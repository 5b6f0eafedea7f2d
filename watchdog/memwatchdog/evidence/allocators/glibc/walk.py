"""Walks every chunk of a glibc heap that is in use and changing."""

import struct
from array import array
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memwatchdog.evidence.allocators.glibc.arenas import (
    Arena,
    ChunkRun,
    Inconsistent,
    arenas,
    find_main_arena,
    find_mapped_total,
    thread_heaps,
)
from memwatchdog.evidence.allocators.glibc.fastbins import FastChunks
from memwatchdog.evidence.allocators.glibc.mapped import IS_MAPPED, MappedMemory, find_mapped
from memwatchdog.evidence.elf.module import Modules
from memwatchdog.evidence.memory import PAGE_BYTES, Memory
from memwatchdog.evidence.ranges import total, union
from memwatchdog.model.units import KIB
from memwatchdog.probe.procfs import ProcFS

Ints = NDArray[np.int64]

_WINDOW_BYTES = 1024 * KIB
_WINDOW_CHUNKS = 6000
_RETRIES = 12
_MIN_CHUNK = 32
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
        self.knows_all_fast_chunks = True
        self._buffer = bytearray(_WINDOW_BYTES + 16)
        self._mapped = MappedMemory([], [])
        self._piece_bytes = 0
        library = modules.at(main.address)
        self._mapped_total = library and find_mapped_total(library, self._first_break())
        self.knows_mapped_total = bool(self._mapped_total)

    @classmethod
    def find(cls, procfs: ProcFS, modules: Modules) -> "Heap | None":
        main = find_main_arena(modules)
        return cls(procfs, modules, main) if main else None

    def fast_chunks(self) -> FastChunks:
        found = FastChunks(self.memory, self.pause)
        for arena in arenas(self.memory, self.main):
            found.read(arena)
        return found

    def system_bytes(self) -> tuple[int, int | None]:
        """Return malloc's own sums: of its arenas and, if that was found, of its mapped blocks."""
        in_arenas = sum(arena.system_bytes(self.memory) for arena in arenas(self.memory, self.main))
        return in_arenas, self.memory.word(self._mapped_total) if self._mapped_total else None

    def walk(self) -> Iterator[Chunks]:
        """Yield all chunks but each arena's top, in order of address. Raises Inconsistent."""
        every = arenas(self.memory, self.main)
        runs = [run for arena in every[1:] for run in thread_heaps(self.memory, arena)]
        self._update_mapped(runs)
        runs += self._main_runs()
        self.arena_count, self.top_bytes = len(every), 0
        fast = FastChunks(self.memory, self.pause)
        starts, sizes, _ = np.array(self._mapped.blocks, np.int64).reshape(-1, 3).T
        groups = np.split(
            np.arange(len(starts)), starts.searchsorted(sorted(r.first for r in runs))
        )
        for below, run in zip(groups, [*sorted(runs), None], strict=True):
            if len(below):
                yield Chunks(starts[below], sizes[below], np.ones(len(below), np.bool_), True)
            if run:
                fast.read(run.arena)
                for chunks in self._walk_from(run):
                    chunks.in_use[fast.among(chunks.starts)] = False
                    yield chunks
        self.knows_all_fast_chunks = fast.is_complete

    def _update_mapped(self, heaps: list[ChunkRun]) -> None:
        """The search reads every anonymous page, which holds up the process's mmap: so seldom."""
        in_pieces = not self.main.is_contiguous(self.memory)
        piece_bytes = self.main.system_bytes(self.memory) * in_pieces
        if piece_bytes == self._piece_bytes and self._blocks_are_known():
            return
        known = union((heap.heap_info, heap.limit & -PAGE_BYTES) for heap in heaps)
        piece_end = self._piece_end if in_pieces else None
        self._mapped = find_mapped(self.procfs, self.memory, known, piece_end, self.pause)
        is_whole = total(self._mapped.pieces) == piece_bytes
        self._piece_bytes = piece_bytes if is_whole else -1

    def _blocks_are_known(self) -> bool:
        starts, sizes, heads = np.array(self._mapped.blocks, np.int64).reshape(-1, 3).T
        if self.system_bytes()[1] != sizes.sum():
            return False
        return self.memory.gather((starts + 8).tolist(), 8) == heads.tobytes()

    def _piece_end(self, first: int) -> int | None:
        """Only a true piece of the main heap can be walked to a fencepost or the top."""
        run, end = ChunkRun(first, self.main), first
        try:
            for chunks in self._walk_from(run):
                end = int(chunks.starts[-1] + chunks.sizes[-1])
        except Inconsistent:
            return None
        return end + ((self.memory.word(end + 8) or 0) & -16) + PAGE_BYTES - 1 & -PAGE_BYTES

    def _first_break(self) -> int:
        stat = self.procfs.read(self.procfs.live_thread(self.memory.pid), "stat")
        return int(stat.rpartition(b") ")[2].split()[_START_BRK_FIELD])

    def _main_runs(self) -> list[ChunkRun]:
        if not self.main.is_contiguous(self.memory):
            return [ChunkRun(start, self.main) for start, _ in self._mapped.pieces]
        size = self.main.system_bytes(self.memory)
        if not size:
            return []
        start, top = self._first_break(), self.main.top(self.memory)
        # A static program takes its thread-local storage from the break before malloc starts.
        late = top + ((self.memory.word(top + 8) or 0) & -16) - size
        starts_there = (self.memory.word((start + 15 & -16) + 8) or 0) & 7 == 1
        return [ChunkRun((start if starts_there or late < start else late) + 15 & -16, self.main)]

    def _walk_from(self, run: ChunkRun) -> Iterator[Chunks]:
        """A window is copied while the heap changes, so one that makes no sense is read again.

        The chunk at its start may have merged with a neighbour by then. So the last window is
        held back, and failures go back to its start.
        """
        held: Chunks | None = None
        at = furthest = run.first
        failures, window = 0, 64 * KIB
        while True:
            self.pause()
            try:
                chunks, following = self._window(at, window, run)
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

    def _window(self, start: int, size: int, run: ChunkRun) -> tuple[Chunks, int | None]:
        """Return the chunks that begin in a window, and where the next begins, if one does."""
        top = run.arena.top(self.memory)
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
        wrong = (heads & (8 | IS_MAPPED) != 0) | (sizes <= 0) | (sizes > 2**46)
        end = self._end(run)
        ends = np.flatnonzero((starts == top) | (starts + sizes == end))
        if len(ends) and not wrong[: ends[0] + 1].any():
            last = int(ends[0])
            self.top_bytes += int(sizes[last])
            return Chunks(starts[:last], sizes[:last], heads[1 : last + 1] & 1 == 1), None
        after = words[at] if at < count else self.memory.word(following + 8)
        strays = run.heap_info and following > max(end, self._end(run))
        if wrong.any() or after is None or strays:
            raise Inconsistent(int(starts[wrong][0]) if wrong.any() else following)
        chunks = Chunks(starts, sizes, np.append(heads, after & 1)[1:] & 1 == 1)
        if after & -16 >= _MIN_CHUNK:
            return chunks, following
        self._check_fence(following, run)
        return chunks, None

    def _end(self, run: ChunkRun) -> int:
        """Return where the top chunk ends, which holds still while its start moves."""
        if run.heap_info:
            return run.heap_info + (self.memory.word(run.heap_info + 16) or 0)
        top = run.arena.top(self.memory)
        return top + ((self.memory.word(top + 8) or 0) & -16)

    def _check_fence(self, fence: int, run: ChunkRun) -> None:
        """Tiny chunks close a thread's full heap, and each piece of the main one."""
        if run.heap_info:
            if not 0 < self._end(run) - fence <= _MIN_CHUNK:
                raise Inconsistent(fence)
            return
        _, first, _, second = struct.unpack("<4Q", self.memory.gather([fence], 32))
        if first & -16 != 16 or second & -16 != 16:
            raise Inconsistent(fence)
        if run.arena.is_contiguous(self.memory):
            raise Unwalkable(fence)


class Unwalkable(Exception):
    """Something else moved the break, and nothing records where the main heap goes on."""


def read_words(memory: Memory, addresses: Ints, count: int) -> Ints:
    """Return a row of words from each of some rising addresses, with zeros for the unreadable."""
    rows = []
    for group in np.split(addresses, np.flatnonzero(np.diff(addresses // _WINDOW_BYTES)) + 1):
        first, span = int(group[0]), int(group[-1] - group[0]) + 8 * count
        if span < KIB * len(group) and len(data := memory.read(first, span)) == span:
            rows.append(
                np.frombuffer(data, np.int64)[(group - first >> 3)[:, None] + np.arange(count)]
            )
        else:  # They lie too far apart to copy all that is between them.
            rows.append(np.frombuffer(memory.gather(group.tolist(), 8 * count), np.int64))
    return np.concatenate(rows, axis=None).reshape(-1, count)
