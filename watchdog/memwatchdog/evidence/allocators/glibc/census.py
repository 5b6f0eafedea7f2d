"""Counts a heap: quickly for its totals, or in full with owners and what is unreachable."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import numpy.ma

from memwatchdog.evidence.allocators.glibc.arenas import Inconsistent
from memwatchdog.evidence.allocators.glibc.counter import BlockCounter
from memwatchdog.evidence.allocators.glibc.index import ChunkIndex
from memwatchdog.evidence.allocators.glibc.owners import Owners
from memwatchdog.evidence.allocators.glibc.reach import ReachSearch, TooLarge
from memwatchdog.evidence.allocators.glibc.walk import Chunks, Heap, Ints, Unwalkable
from memwatchdog.model.census import Census
from memwatchdog.model.errors import CannotDo
from memwatchdog.model.process import ProcessKey
from memwatchdog.model.units import KIB, MIB, format_size
from memwatchdog.probe.headroom import MemoryLimits

MAX_SEARCH_BYTES = 56 * MIB
"""For the search for unreachable blocks. With our libraries and buffers, that stays in 128 MiB."""
_BUFFER_BYTES = 16 * MIB
_ATTEMPTS = 4
_EXACT_BELOW = 4096
_TOLERANCE, _TOLERANCE_BYTES = 0.01, 256 * KIB
"""Arenas' own headers, and a heap that changes during the walk, explain a small difference."""


def size_classes(sizes: Ints) -> Ints:
    """Small sizes are their own class. Larger ones keep their six leading bits."""
    shift = np.where(sizes < _EXACT_BELOW, 0, np.frexp(sizes)[1] - 6)
    classes: Ints = sizes >> shift << shift
    return classes


class Totals:
    def __init__(self) -> None:
        self.in_use_bytes = self.mapped_bytes = self.free_bytes = 0
        self.uncounted_bytes = 0
        """How far malloc's own sums lie above what the walk found. Zero if they agree."""
        self.by_size: BlockCounter[int] = BlockCounter()

    @property
    def class_bytes(self) -> Counter[int]:
        return self.by_size.bytes

    def add(self, chunks: Chunks) -> None:
        sizes = chunks.sizes[chunks.in_use]
        used = int(sizes.sum())
        self.in_use_bytes += used
        self.mapped_bytes += used * chunks.mapped
        self.free_bytes += int(chunks.sizes.sum()) - used
        self.by_size.add(size_classes(sizes), sizes, int)


class _Inventory(Totals):
    """The totals, with who owns the blocks, and where they lie for as long as that fits."""

    def __init__(self, owners: Owners, index_bytes: int) -> None:
        super().__init__()
        self._owners = owners
        self.classes: BlockCounter[str] = BlockCounter()
        self.libraries: BlockCounter[str] = BlockCounter()
        self.index = ChunkIndex(index_bytes)

    def add(self, chunks: Chunks) -> None:
        super().add(chunks)
        self._owners.count(chunks, self.classes, self.libraries)
        self.index.add(chunks)


_Counted = TypeVar("_Counted", bound=Totals)


def count(heap: Heap) -> Totals:
    return _walk(heap, Totals)


def _walk(heap: Heap, start: Callable[[], _Counted]) -> _Counted:
    for _ in range(_ATTEMPTS):
        totals = start()
        try:
            before = heap.system_bytes()
            for chunks in heap.walk():
                totals.add(chunks)
            totals.free_bytes += heap.top_bytes
            totals.uncounted_bytes = _uncounted(totals, before, heap.system_bytes())
        except Unwalkable:
            raise CannotDo(
                f"The main heap of process {heap.memory.pid} is in pieces, because something "
                "other than malloc moved the break",
                "Take a core with `memwatchdog dump --method core` instead",
            ) from None
        except Inconsistent as error:
            address = error.address
        else:
            return totals
    raise CannotDo(
        f"The heap of process {heap.memory.pid} is damaged near {address:#x}, "
        f"or changes too fast to read: {_ATTEMPTS} walks found no valid chunk header",
        "Try again; if the address stays, take a core and look for a buffer overflow",
    )


def _uncounted(totals: Totals, *sums: tuple[int, int | None]) -> int:
    """Compare the walk with what malloc said before and after it."""
    counted = totals.in_use_bytes + totals.free_bytes
    said = [arenas + (totals.mapped_bytes if mapped is None else mapped) for arenas, mapped in sums]
    difference = min(max(counted, min(said)), max(said)) - counted
    return difference if abs(difference) > _TOLERANCE * counted + _TOLERANCE_BYTES else 0


@dataclass(frozen=True)
class Survey:
    census: Census
    lost_blocks: Ints | None
    """The addresses, as malloc returned them and in order, of the blocks that nothing points to."""


def survey(heap: Heap, key: ProcessKey) -> Survey:
    """Count in memory that does not grow with the heap, and search as far as the room allows."""
    spare_bytes = MemoryLimits(heap.procfs.root).own_spare_bytes() - _BUFFER_BYTES
    max_bytes, owners = min(spare_bytes, MAX_SEARCH_BYTES), Owners(heap)
    found = _walk(heap, lambda: _Inventory(owners, max_bytes))
    notes = _doubts(heap, found)
    lost: _Inventory | None = None
    lost_blocks = None
    within = f"in the {format_size(max(max_bytes, 0))} that the search may use"
    try:
        counted = _Inventory(owners, 0)
        lost_blocks, is_thorough = _search(heap, found.index, max_bytes, counted)
    except (TooLarge, Inconsistent):
        notes.append(f"The heap is too large to search for unreachable blocks {within}.")
    else:
        lost = counted
        if not is_thorough:
            notes.append(
                f"Not all pointers could be followed {within}, so lost blocks that other lost "
                "blocks point to may be missing from the unreachable bytes."
            )
    census = Census(
        boot_id=key.boot_id,
        pid=key.pid,
        start_ticks=key.start_ticks,
        time=time.time(),
        uptime=time.clock_gettime(time.CLOCK_BOOTTIME),
        arenas=heap.arena_count,
        blocks=found.by_size.blocks.total(),
        in_use_bytes=found.in_use_bytes,
        mapped_bytes=found.mapped_bytes,
        free_bytes=found.free_bytes,
        unreachable_bytes=lost.in_use_bytes if lost else None,
        uncounted_bytes=found.uncounted_bytes,
        size_classes=found.by_size.breakdown(lost.by_size if lost else None),
        classes=found.classes.breakdown(lost.classes if lost else None),
        libraries=found.libraries.breakdown(lost.libraries if lost else None),
        notes=tuple(notes),
    )
    return Survey(census, lost_blocks)


def _search(heap: Heap, index: ChunkIndex, max_bytes: int, lost: Totals) -> tuple[Ints, bool]:
    """Count the lost chunks. Return their blocks, and whether every pointer was followed."""
    if index.has_overflowed:
        raise TooLarge
    if not len(index):
        return index.starts, True
    search, listed = ReachSearch(heap, index, max_bytes), 0
    for chunks in search.lost():
        lost.add(chunks)
        blocks = chunks.starts[chunks.in_use] + 16
        index.starts[listed : listed + len(blocks)] = blocks  # The search is past these entries.
        listed += len(blocks)
    return index.starts[:listed], search.graph.is_complete


def _doubts(heap: Heap, totals: Totals) -> list[str]:
    notes = []
    if totals.uncounted_bytes:
        counted = totals.in_use_bytes + totals.free_bytes
        notes.append(
            f"This census does not add up: it found {format_size(counted)}, but malloc says that "
            f"it holds {format_size(counted + totals.uncounted_bytes)}. If that stays so in a "
            "second census, rely on a core."
        )
    if not heap.knows_mapped_total:
        notes.append("malloc's sum of its mapped blocks was not found, so those are unchecked.")
    if not heap.knows_all_fast_chunks:
        notes.append("The fastbins are too long to follow, so some free chunks count as in use.")
    return notes
