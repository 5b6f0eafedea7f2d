"""glibc's malloc as blame sees it: a size word before each block, and a heap that can be walked."""

from collections.abc import Collection, Sequence

import numpy as np

from memwatchdog.evidence.allocators.base import (
    CONTENT_BYTES,
    Allocator,
    BlockState,
    HeapReader,
    HeapTotals,
    Pause,
    Touch,
    Unreachable,
    Watchpoint,
)
from memwatchdog.evidence.allocators.glibc.arenas import is_glibc
from memwatchdog.evidence.allocators.glibc.census import count, size_classes, survey
from memwatchdog.evidence.allocators.glibc.walk import Heap
from memwatchdog.evidence.elf.module import Module, Modules
from memwatchdog.model.census import Census
from memwatchdog.model.process import ProcessKey
from memwatchdog.model.units import GIB
from memwatchdog.probe.procfs import ProcFS

_MAX_CHUNK_BYTES = 2**46
_PREVIOUS_IN_USE, _IS_MAPPED = 1, 2
_NEAR_BYTES = GIB // 4  # A masked link leads this near. A plain pointer, unmasked, seldom does.


class Glibc(Allocator):
    @staticmethod
    def is_in(module: Module) -> bool:
        return is_glibc(module) or module.private_symbols.find("_int_malloc") is not None

    @staticmethod
    def heap(procfs: ProcFS, modules: Modules) -> HeapReader | None:
        heap = Heap.find(procfs, modules)
        return _GlibcHeapReader(heap) if heap else None

    def inspect(self, addresses: Sequence[int]) -> list[BlockState]:
        memory, starts = self.module.memory, np.array(addresses, np.int64)
        data = memory.gather((starts - 8).tolist(), 8 + CONTENT_BYTES)
        words = np.frombuffer(data, np.int64).reshape(-1, 3)
        heads = words[:, 0]
        sizes = np.where((heads > 0) & (heads < _MAX_CHUNK_BYTES), heads & -16, 0)
        following = np.frombuffer(memory.gather((starts + sizes - 8).tolist(), 8), np.int64)
        in_use = (sizes > 0) & ((heads & _IS_MAPPED != 0) | (following & _PREVIOUS_IN_USE != 0))
        # A chunk in a tcache or a fastbin looks used, but since 2.32 it starts with a masked link.
        link = words[:, 1] ^ starts >> 12
        cached = (link == 0) | ((link % 16 == 0) & (abs(link - starts) < _NEAR_BYTES))
        cached &= starts >> 12 > _NEAR_BYTES  # In a low heap the mask changes too little to tell.
        contents = [row.tobytes() for row in words[:, 1:]]
        free, classes = (cached | ~in_use).tolist(), size_classes(sizes).tolist()
        return list(map(BlockState, contents, free, sizes.tolist(), classes))

    def watchpoint(self, address: int) -> Watchpoint:
        return Watchpoint(address - 8, 8, on_reads=True)

    def is_release(self, touch: Touch) -> bool:
        """`free` reads the size word first. Work on the block's neighbours reads it too."""
        return touch.by_release_function


class _GlibcHeapReader:
    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self.module = heap.modules.at(heap.main.address)

    def totals(self, pause: Pause) -> HeapTotals:
        self._heap.pause = pause
        totals = count(self._heap)
        return HeapTotals(totals.in_use_bytes, totals.free_bytes, dict(totals.class_bytes))

    def census(self, key: ProcessKey, pause: Pause) -> Census:
        self._heap.pause = pause
        return survey(self._heap, key).census

    def unreachable(
        self, key: ProcessKey, addresses: Collection[int], pause: Pause
    ) -> Unreachable | None:
        self._heap.pause = pause
        found = survey(self._heap, key)
        if found.lost_blocks is None:
            return None
        asked, blocks = np.array(list(addresses), np.int64), found.lost_blocks
        lost = asked[blocks.searchsorted(asked, "right") > blocks.searchsorted(asked)].tolist()
        return Unreachable(set(lost), found.census.unreachable_bytes or 0)
