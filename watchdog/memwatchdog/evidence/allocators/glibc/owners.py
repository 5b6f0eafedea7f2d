"""Names blocks by what they begin with: a C++ vtable, or a pointer into a library."""

import re

import numpy as np

from memwatchdog.evidence.allocators.glibc.counter import BlockCounter
from memwatchdog.evidence.allocators.glibc.walk import Chunks, Heap, Ints, read_words
from memwatchdog.evidence.elf.demangle import class_name
from memwatchdog.model.frames import is_runtime

_WORDS = 3
"""As many as the smallest block holds."""
_MAX_VTABLES = 20_000
_TYPE_NAME = re.compile(rb"\*?(?:[NZ]|S[a-z]|[1-9])[\w.$]+")


class Owners:
    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._libraries = [module for module in heap.modules if not is_runtime(module.name, None)]
        self._own = _bounds([(module.start, module.end) for module in self._libraries])
        self._every = _bounds([(module.start, module.end) for module in heap.modules])
        self._vtables: dict[int, str | None] = {}

    def count(
        self, chunks: Chunks, classes: BlockCounter[str], libraries: BlockCounter[str]
    ) -> None:
        """Add the chunks in use to the counts by C++ class and by library."""
        if not chunks.in_use.any():
            return
        words = read_words(self._heap.memory, chunks.starts[chunks.in_use] + 16, _WORDS)
        sizes, owners = chunks.sizes[chunks.in_use], np.full(len(words), -1)
        for column in reversed(range(_WORDS)):
            place = self._own.searchsorted(words[:, column], "right")
            owners = np.where(place % 2 == 1, place // 2, owners)
        named = owners >= 0
        libraries.add(owners[named], sizes[named], lambda owner: self._libraries[owner].name)
        named = self._every.searchsorted(words[:, 0], "right") % 2 == 1
        classes.add(words[named, 0], sizes[named], self._class_of)

    def _class_of(self, vtable: int) -> str | None:
        if vtable not in self._vtables and len(self._vtables) < _MAX_VTABLES:
            self._vtables[vtable] = self._class_name(vtable)
        return self._vtables.get(vtable)

    def _class_name(self, vtable: int) -> str | None:
        """Run-time type information survives stripping: the word before a vtable leads to it."""
        memory, modules = self._heap.memory, self._heap.modules
        type_info = memory.word(vtable - 8) or 0
        if memory.word(vtable - 16) != 0 or not modules.at(type_info):
            return None
        name_address = memory.word(type_info + 8) or 0
        if not modules.at(name_address) or not modules.at(memory.word(type_info) or 0):
            return None
        name = memory.string(name_address)
        return class_name(name.decode()) if name and _TYPE_NAME.fullmatch(name) else None


def _bounds(ranges: list[tuple[int, int]]) -> Ints:
    """An address lies in range N if it sorts to place 2N + 1."""
    flat = [min(bound, 2**62) for pair in ranges for bound in pair]
    return np.maximum.accumulate(np.array(flat, np.int64))
