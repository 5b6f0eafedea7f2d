"""Finds the blocks that nothing points to. Every doubt counts as a pointer."""

from collections.abc import Iterator

import numpy as np

from memwatchdog.evidence.allocators.glibc.graph import UNSEEN, PointerGraph
from memwatchdog.evidence.allocators.glibc.index import BYTES_AN_ENTRY, FREE, IN_USE, ChunkIndex
from memwatchdog.evidence.allocators.glibc.mapped import IS_MAPPED
from memwatchdog.evidence.allocators.glibc.walk import Chunks, Heap, Ints, read_words
from memwatchdog.model.mapping import Mapping
from memwatchdog.model.units import GIB, KIB

MAX_SCANNED_BYTES = 16 * GIB
_WINDOW_BYTES = 512 * KIB
_BATCH = 16_384


class TooLarge(Exception):
    pass


class ReachSearch:
    """Marks from the roots, as a conservative collector would, but with the process running.

    All writable memory outside the chunks is a root, and so is whatever the heap grew by since
    the walk. Free chunks may have been handed out since, so they pass on reachability too. A
    pointer that moves while we read can hide, so the memory is read twice.
    """

    def __init__(self, heap: Heap, index: ChunkIndex, max_bytes: int) -> None:
        self._heap, self._index = heap, index
        self.graph = PointerGraph(len(index), max_bytes - len(index) * BYTES_AN_ENTRY, heap.pause)

    def lost(self) -> Iterator[Chunks]:
        """Yield the unreachable chunks in order of address. Raises TooLarge."""
        for sources, targets in self._pointers():
            self.graph.add(sources, targets)
        self.graph.spread()
        if next(self._unseen(), None) is None:
            return
        for sources, targets in self._pointers():
            self.graph.mark_from_reached(sources, targets)
        self.graph.spread()
        fast = self._heap.fast_chunks()
        for entries in self._unseen():
            self._heap.pause()
            starts, ends = self._index.starts[entries], self._index.ends(entries)
            # A block that was freed since the walk has no pointers either.
            heads, following = self._words(starts + 8), self._words(ends + 8)
            slack = ends - starts - (heads & -16)
            is_mapped = (heads & IS_MAPPED != 0) & ((slack == 0) | (slack == 16))
            in_use = is_mapped | ((slack == 0) & (following & 1 != 0) & ~fast.among(starts))
            yield Chunks(starts, ends - starts, in_use)

    def _unseen(self) -> Iterator[Ints]:
        for low in range(0, len(self._index), _BATCH):
            part = slice(low, low + _BATCH)
            unseen = (self._index.kinds[part] == IN_USE) & (self.graph.marks[part] == UNSEEN)
            if unseen.any():
                yield low + np.flatnonzero(unseen)

    def _words(self, addresses: Ints) -> Ints:
        return read_words(self._heap.memory, addresses, 1)[:, 0]

    def _windows(self) -> Iterator[tuple[int, Ints]]:
        """Yield writable memory in order of address."""
        memory, buffer, scanned = self._heap.memory, bytearray(_WINDOW_BYTES), 0
        ranges = [(m.start, m.end) for m in self._heap.procfs.maps(memory.pid) if _is_data(m)]
        for whole in ranges:
            for low, high in memory.touched(*whole):
                for start in range(low, high, _WINDOW_BYTES):
                    self._heap.pause()
                    size = memory.read_into(start, memoryview(buffer)[: high - start])
                    if (scanned := scanned + size) > MAX_SCANNED_BYTES:
                        raise TooLarge
                    yield start, np.frombuffer(buffer, np.int64, size // 8)

    def _pointers(self) -> Iterator[tuple[Ints, Ints]]:
        """Yield which chunks point to which, in the order of the former. A root is chunk -1."""
        index = self._index
        low, high = int(index.starts[0]), int(index.starts[-1]) + 8
        for start, words in self._windows():
            values = words & 2**48 - 1  # Tags, as lock-free lists keep in the top bits.
            slots = np.flatnonzero((values >= low) & (values < high))
            places, values = start + 8 * slots, values[slots]
            links, revealed = self._cache_links(start, words)
            hit = (revealed >= low) & (revealed < high)
            if hit.any():
                places, values = np.append(places, links[hit]), np.append(values, revealed[hit])
                order = np.argsort(places, kind="stable")
                places, values = places[order], values[order]
            sources, targets = index.holding(places), index.holding(values)
            # malloc's own pointers to a free chunk fall in the last word of the block before it.
            in_arena = (places >= self._heap.main.address) & (places < self._heap.main.end)
            in_free_chunk = (sources >= 0) & (index.kinds[sources] == FREE)
            is_bin_link = (in_arena | in_free_chunk) & (values == index.ends(targets))
            real = (targets >= 0) & (targets != sources) & ~is_bin_link
            yield sources[real], targets[real]

    def _cache_links(self, start: int, words: Ints) -> tuple[Ints, Ints]:
        """Blocks in a thread's cache count as in use, and are linked by masked pointers."""
        first, last = self._index.starts.searchsorted([start - 16, start + 8 * len(words) - 16])
        places = self._index.starts[first:last] + 16
        return places, words[places - start >> 3] ^ places >> 12


def _is_data(mapping: Mapping) -> bool:
    path = mapping.path
    is_device = path.startswith("/dev/") and not path.startswith(("/dev/zero", "/dev/shm/"))
    return mapping.perms.startswith("rw") and not is_device
