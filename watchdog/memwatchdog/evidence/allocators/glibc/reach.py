"""Finds the blocks that nothing points to. Every doubt counts as a pointer."""

from array import array
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from memwatchdog.evidence.allocators.glibc.walk import Chunks, Heap, Ints
from memwatchdog.model.units import GIB, MIB

MAX_POINTERS = 16_000_000
MAX_SCANNED_BYTES = 16 * GIB
_WINDOW_BYTES = MIB
_WIDE, _BATCH = 128, 262_144

Mask = NDArray[np.bool_]


class TooLarge(Exception):
    pass


def unreachable(heap: Heap, chunks: Chunks) -> Mask:
    """Mark from the roots, as a conservative collector would, but with the process running.

    All writable memory outside the chunks is a root, and so is whatever the heap grew by since
    the walk. Free chunks may have been handed out since, so they pass on reachability too. A
    pointer that moves while we read can hide, so the memory is read twice.
    """
    search = _Search(heap, chunks)
    search.read(record=True)
    if (chunks.in_use & ~search.reached).any():
        search.read(record=False)
    lost: Mask = chunks.in_use & ~search.reached
    _drop_freed(heap, chunks, lost)
    return lost


class _Search:
    def __init__(self, heap: Heap, chunks: Chunks) -> None:
        self.heap, self.chunks = heap, chunks
        self.ends = chunks.starts + chunks.sizes
        self._marks = bytearray(len(chunks.starts))
        self.reached = np.frombuffer(self._marks, np.bool_)
        self._counts = np.zeros(len(chunks.starts) + 1, np.int32)
        self._targets = array("i")
        self._scanned = 0

    def read(self, *, record: bool) -> None:
        self._scanned = 0
        seeds = np.zeros(len(self._marks), np.bool_)
        for sources, targets in self._pointers():
            inner = sources >= 0
            seeds[targets[~inner | self.reached[sources]]] = True
            if record:
                holders, counts = np.unique(sources[inner], return_counts=True)
                self._counts[holders + 1] += counts
                self._targets.frombytes(targets[inner].astype(np.int32).tobytes())
                if len(self._targets) > MAX_POINTERS:
                    raise TooLarge
        self._spread(np.flatnonzero(seeds & ~self.reached))

    def _spread(self, seeds: Ints) -> None:
        """A wide frontier advances as an array; a list, one link at a time."""
        offsets = np.cumsum(self._counts, dtype=np.int32)
        targets = np.frombuffer(self._targets, np.int32)
        self.reached[seeds] = True
        pending = seeds
        while len(pending):
            self.heap.pause()
            if len(pending) < _WIDE:
                pending = self._follow(pending.tolist(), offsets.data)
                continue
            batch, counts = pending[-_BATCH:], self._counts[pending[-_BATCH:] + 1]
            firsts = offsets[batch] - (np.cumsum(counts) - counts)
            found = targets[np.repeat(firsts, counts) + np.arange(counts.sum())]
            found = np.sort(found[~self.reached[found]])
            self.reached[found] = True
            fresh = (np.diff(found, prepend=-1) != 0) & (self._counts[found + 1] > 0)
            pending = np.concatenate([pending[:-_BATCH], found[fresh]])

    def _follow(self, pending: list[int], offsets: memoryview) -> Ints:
        """Mark until nothing is pending, or so much that arrays are quicker again."""
        marks, targets = self._marks, self._targets
        while 0 < len(pending) < _WIDE:
            chunk = pending.pop()
            while (at := offsets[chunk]) + 1 == offsets[chunk + 1] and not marks[targets[at]]:
                chunk = targets[at]
                marks[chunk] = 1
            for target in targets[at : offsets[chunk + 1]]:
                if not marks[target]:
                    marks[target] = 1
                    pending.append(target)
        return np.array(pending, np.int64)

    def _windows(self) -> Iterator[tuple[int, Ints]]:
        """Yield writable memory in order of address."""
        memory, buffer = self.heap.memory, bytearray(_WINDOW_BYTES)
        for mapping in list(self.heap.procfs.maps(memory.pid)):
            device = mapping.path.startswith("/dev/") and not mapping.path.startswith(
                ("/dev/zero", "/dev/shm/")
            )
            if device or not mapping.perms.startswith("rw"):
                continue
            for low, high in memory.touched(mapping.start, mapping.end):
                for start in range(low, high, _WINDOW_BYTES):
                    self.heap.pause()
                    size = memory.read_into(start, memoryview(buffer)[: high - start])
                    self._scanned += size
                    if self._scanned > MAX_SCANNED_BYTES:
                        raise TooLarge
                    yield start, np.frombuffer(buffer, np.int64, size // 8)

    def _pointers(self) -> Iterator[tuple[Ints, Ints]]:
        """Yield which chunks point to which, in the order of the former. A root is chunk -1."""
        low, high = int(self.chunks.starts[0]), int(self.ends[-1]) + 8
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
            sources, targets = self._holding(places), self._holding(values)
            real = (targets >= 0) & (targets != sources)
            real &= ~self._is_bin_link(places, sources, values, targets)
            yield sources[real], targets[real]

    def _cache_links(self, start: int, words: Ints) -> tuple[Ints, Ints]:
        """Blocks in a thread's cache count as in use, and are linked by masked pointers."""
        first, last = self.chunks.starts.searchsorted([start - 16, start + 8 * len(words) - 16])
        places = self.chunks.starts[first:last] + 16
        return places, words[places - start >> 3] ^ places >> 12

    def _holding(self, addresses: Ints) -> Ints:
        """A block runs from 16 bytes into its chunk to 8 bytes into the next."""
        order = np.argsort(addresses)  # Searching in order spares the cache.
        index = np.empty(len(addresses), np.int64)
        index[order] = self.chunks.starts.searchsorted(addresses[order] - 16, "right") - 1
        index[addresses >= self.ends[index] + 8] = -1
        return index

    def _is_bin_link(self, places: Ints, sources: Ints, values: Ints, targets: Ints) -> Mask:
        """malloc's own pointers to a free chunk fall in the last word of the block before it."""
        main = self.heap.main
        in_arena = (places >= main.address) & (places < main.end)
        in_free_chunk = (sources >= 0) & ~self.chunks.in_use[sources]
        links: Mask = (in_arena | in_free_chunk) & (values == self.ends[targets])
        return links


def _drop_freed(heap: Heap, chunks: Chunks, lost: Mask) -> None:
    """A block that was freed since the walk has no pointers either."""
    if not lost.any():
        return
    lost &= ~np.isin(chunks.starts, heap.fast_chunks())
    suspects = np.flatnonzero(lost)
    spans = chunks.starts[suspects] // _WINDOW_BYTES
    for group in np.split(suspects, np.flatnonzero(np.diff(spans)) + 1) if len(suspects) else ():
        heap.pause()
        starts, sizes = chunks.starts[group], chunks.sizes[group]
        heads, following = _words(heap, starts + 8), _words(heap, starts + sizes + 8)
        lost[group] = (heads & -16 == sizes) & ((heads & 2 != 0) | (following & 1 != 0))


def _words(heap: Heap, addresses: Ints) -> Ints:
    """Read rising addresses, in one piece where they lie close together."""
    first, span = int(addresses[0]), int(addresses[-1] - addresses[0]) + 8
    if span < 1024 * len(addresses) and len(data := heap.memory.read(first, span)) == span:
        return np.frombuffer(data, np.int64).take(addresses - first >> 3)
    return np.frombuffer(heap.memory.gather(addresses.tolist(), 8), np.int64)
