"""A compact list of a heap's chunks, to look up which one an address points into."""

import numpy as np
from numpy.typing import NDArray

from memwatchdog.evidence.allocators.glibc.walk import Chunks, Ints

FREE, IN_USE, GAP = range(3)
BYTES_AN_ENTRY = 10
"""Its start, its kind, and the mark that a search gives it."""


class ChunkIndex:
    """A chunk ends where the next entry starts. A gap entry follows each run of chunks."""

    def __init__(self, max_bytes: int) -> None:
        capacity = max(max_bytes, 0) // BYTES_AN_ENTRY
        self._starts = np.empty(capacity, np.int64)  # A page takes memory only once it is written.
        self._kinds = np.empty(capacity, np.uint8)
        self._count = 0
        self.has_overflowed = False

    def __len__(self) -> int:
        return self._count

    @property
    def starts(self) -> Ints:
        return self._starts[: self._count]

    @property
    def kinds(self) -> NDArray[np.uint8]:
        return self._kinds[: self._count]

    def add(self, chunks: Chunks) -> None:
        """Chunks must come in order of address; any that overlap earlier ones are left out."""
        end = self._starts[self._count - 1] if self._count else 0
        later = chunks.starts >= end
        if self.has_overflowed or not later.any():
            return
        starts, ends = chunks.starts[later], (chunks.starts + chunks.sizes)[later]
        lasts = np.flatnonzero(ends != np.append(starts[1:], 0))
        starts = np.insert(starts, lasts + 1, ends[lasts])
        kinds = np.insert(chunks.in_use[later].astype(np.uint8), lasts + 1, GAP)
        at = self._count - int(self._count > 0 and starts[0] == end)
        if at + len(starts) > len(self._starts):
            self.has_overflowed, self._count = True, 0
            self._starts, self._kinds = np.empty(0, np.int64), np.empty(0, np.uint8)
            return
        self._count = at + len(starts)
        self._starts[at : self._count], self._kinds[at : self._count] = starts, kinds

    def holding(self, addresses: Ints) -> Ints:
        """Return each address's entry, or -1.

        A block runs from 16 bytes into its chunk to 8 bytes into the next.
        """
        order = np.argsort(addresses)  # Searching in order spares the cache.
        entries = np.empty(len(addresses), np.int64)
        entries[order] = self.starts.searchsorted(addresses[order] - 16, "right") - 1
        entries[(self.kinds[entries] == GAP) | (addresses >= self.ends(entries) + 8)] = -1
        return entries

    def ends(self, entries: Ints) -> Ints:
        return self.starts.take(entries + 1, mode="clip")
