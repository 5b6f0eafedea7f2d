"""Counts a heap: quickly for its totals, or in full with owners and what is unreachable."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import numpy.ma

from memwatchdog.evidence.allocators.glibc.arenas import Inconsistent
from memwatchdog.evidence.allocators.glibc.owners import Owners
from memwatchdog.evidence.allocators.glibc.reach import Mask, TooLarge, unreachable
from memwatchdog.evidence.allocators.glibc.walk import Chunks, Heap, Ints, Unwalkable
from memwatchdog.model.census import BlockCount, Breakdown, Census
from memwatchdog.model.errors import CannotDo
from memwatchdog.model.process import ProcessKey

MAX_LISTED_CHUNKS = 8_000_000
"""Past this a census gives totals and size classes alone, which take no memory for each chunk."""
_MAX_ROWS = 2000
_ATTEMPTS = 4
_EXACT_BELOW = 4096


def size_classes(sizes: Ints) -> Ints:
    """Small sizes are their own class. Larger ones keep their six leading bits."""
    shift = np.where(sizes < _EXACT_BELOW, 0, np.frexp(sizes)[1] - 6)
    classes: Ints = sizes >> shift << shift
    return classes


@dataclass
class Totals:
    in_use_bytes: int = 0
    mapped_bytes: int = 0
    free_bytes: int = 0
    class_bytes: Counter[int] = field(default_factory=Counter)
    class_blocks: Counter[int] = field(default_factory=Counter)

    def add(self, chunks: Chunks) -> None:
        sizes = chunks.sizes[chunks.in_use]
        used = int(sizes.sum())
        self.in_use_bytes += used
        self.mapped_bytes += used * chunks.mapped
        self.free_bytes += int(chunks.sizes.sum()) - used
        distinct, counts = np.unique(sizes, return_counts=True)
        rows = zip(size_classes(distinct).tolist(), distinct.tolist(), counts.tolist(), strict=True)
        for name, size, count in rows:
            self.class_blocks[name] += count
            self.class_bytes[name] += count * size


def count(heap: Heap, *, listed: list[Chunks] | None = None) -> Totals:
    """Walk the heap. `listed` gets its chunks, unless they are too many."""
    for attempt in range(1, _ATTEMPTS + 1):
        totals, found, seen = Totals(), [], 0
        try:
            for chunks in heap.walk():
                totals.add(chunks)
                seen += len(chunks.starts)
                if listed is not None and seen <= MAX_LISTED_CHUNKS:
                    found.append(chunks)
            break
        except Unwalkable:
            raise CannotDo(
                f"The main heap of process {heap.memory.pid} is in pieces, because something "
                "other than malloc moved the break or blocked it",
                "Take a core with `memwatchdog dump --method core` instead",
            ) from None
        except Inconsistent as error:
            if attempt == _ATTEMPTS:
                raise CannotDo(
                    f"The heap of process {heap.memory.pid} is damaged near {error.address:#x}, "
                    f"or changes too fast to read: {_ATTEMPTS} walks found no valid chunk header",
                    "Try again; if the address stays, take a core and look for a buffer overflow",
                ) from None
    totals.free_bytes += heap.top_bytes
    if listed is not None and seen <= MAX_LISTED_CHUNKS:
        listed += found
    return totals


@dataclass(frozen=True)
class Survey:
    census: Census
    lost_blocks: Ints | None
    """The addresses, as malloc returned them, of the blocks that nothing points to."""


def survey(heap: Heap, key: ProcessKey) -> Survey:
    listed: list[Chunks] = []
    totals = count(heap, listed=listed)
    notes, lost, lost_blocks = [], None, None
    tables: dict[str, Breakdown] = {}
    lost_by_class: Counter[int] | None = None
    if listed:
        chunks = _joined(listed)
        try:
            lost = unreachable(heap, chunks)
        except (TooLarge, Inconsistent):
            notes.append("The heap is too large or too tangled to search for unreachable blocks.")
        else:
            lost_blocks = chunks.starts[lost] + 16
            (lost_totals := Totals()).add(chunks._replace(in_use=lost))
            lost_by_class = lost_totals.class_bytes
        owners = Owners(heap, chunks)
        tables["classes"] = _breakdown(owners.classes, owners.class_names, chunks, lost)
        tables["libraries"] = _breakdown(owners.libraries, owners.library_names, chunks, lost)
    elif totals.in_use_bytes:
        notes.append(f"With over {MAX_LISTED_CHUNKS:,} chunks, only sizes were counted.")
    census = Census(
        boot_id=key.boot_id,
        pid=key.pid,
        start_ticks=key.start_ticks,
        time=time.time(),
        uptime=time.clock_gettime(time.CLOCK_BOOTTIME),
        arenas=heap.arena_count,
        blocks=totals.class_blocks.total(),
        in_use_bytes=totals.in_use_bytes,
        mapped_bytes=totals.mapped_bytes,
        free_bytes=totals.free_bytes,
        unreachable_bytes=None if lost_by_class is None else lost_by_class.total(),
        size_classes={
            str(name): BlockCount(
                totals.class_blocks[name],
                size,
                None if lost_by_class is None else lost_by_class[name],
            )
            for name, size in totals.class_bytes.most_common()
        },
        classes=tables.get("classes", {}),
        libraries=tables.get("libraries", {}),
        notes=tuple(notes),
    )
    return Survey(census, lost_blocks)


def _joined(listed: list[Chunks]) -> Chunks:
    listed.sort(key=lambda chunks: int(chunks.starts[0]))
    starts = np.concatenate([chunks.starts for chunks in listed])
    sizes = np.concatenate([chunks.sizes for chunks in listed])
    in_use = np.concatenate([chunks.in_use for chunks in listed])
    listed.clear()
    if (starts[1:] <= starts[:-1]).any():  # A window that was read twice may overlap the next.
        starts, first = np.unique(starts, return_index=True)
        sizes, in_use = sizes[first], in_use[first]
    return Chunks(starts, sizes, in_use)


def _breakdown(
    indexes: np.ndarray, names: Sequence[str], chunks: Chunks, lost: Mask | None
) -> Breakdown:
    distinct, merged = np.unique(np.array(names, object), return_inverse=True)
    named = indexes >= 0
    rows, sizes = merged[indexes[named]], chunks.sizes[named]
    blocks = np.bincount(rows, minlength=len(distinct))
    held = np.bincount(rows, sizes, len(distinct))
    gone = None if lost is None else np.bincount(rows, sizes * lost[named], len(distinct))
    return {
        distinct[row]: BlockCount(
            int(blocks[row]), int(held[row]), None if gone is None else int(gone[row])
        )
        for row in np.argsort(-held)[:_MAX_ROWS]
        if blocks[row]
    }
