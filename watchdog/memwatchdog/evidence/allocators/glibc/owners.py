"""Names blocks by what they begin with: a C++ vtable, or a pointer into a library."""

import re
from collections.abc import Iterator

import numpy as np

from memwatchdog.evidence.allocators.glibc.walk import Chunks, Heap, Ints
from memwatchdog.evidence.elf.demangle import class_name
from memwatchdog.model.frames import is_runtime
from memwatchdog.model.units import MIB

_WORDS = 3
"""As many as the smallest block holds."""
_MAX_VTABLES = 20_000
_TYPE_NAME = re.compile(rb"\*?(?:[NZ]|S[a-z]|[1-9])[\w.$]+")


class Owners:
    """`classes` and `libraries` give each chunk's index in the list of names, or -1."""

    def __init__(self, heap: Heap, chunks: Chunks) -> None:
        self._heap = heap
        modules = [module for module in heap.modules if not is_runtime(module.name, None)]
        self.library_names = [module.name for module in modules]
        self.class_names: list[str] = []
        self.libraries = np.full(len(chunks.starts), -1, np.int32)
        self.classes = np.full(len(chunks.starts), -1, np.int32)
        self._vtables: dict[int, int] = {}
        own, every = (
            _bounds([(m.start, m.end) for m in modules]),
            _bounds([(m.start, m.end) for m in heap.modules]),
        )
        for group, words in self._first_words(chunks):
            for column in reversed(range(_WORDS)):
                place = own.searchsorted(words[:, column], "right")
                inside = place % 2 == 1
                self.libraries[group[inside]] = place[inside] // 2
            inside = every.searchsorted(words[:, 0], "right") % 2 == 1
            pointers, which = np.unique(words[inside, 0], return_inverse=True)
            indexes = [self._class_index(pointer) for pointer in pointers.tolist()]
            self.classes[group[inside]] = np.array(indexes, np.int32)[which]

    def _first_words(self, chunks: Chunks) -> Iterator[tuple[Ints, Ints]]:
        used = np.flatnonzero(chunks.in_use)
        breaks = np.flatnonzero(np.diff(chunks.starts[used] // MIB)) + 1
        for group in np.split(used, breaks) if len(used) else ():
            self._heap.pause()
            blocks = chunks.starts[group] + 16
            first, span = int(blocks[0]), int(blocks[-1] - blocks[0]) + 8 * _WORDS
            if (
                span < 1024 * len(group)
                and len(data := self._heap.memory.read(first, span)) == span
            ):
                slots = (blocks - first >> 3)[:, None] + np.arange(_WORDS)
                yield group, np.frombuffer(data, np.int64)[slots]
            else:
                heads = self._heap.memory.gather(blocks.tolist(), 8 * _WORDS)
                yield group, np.frombuffer(heads, np.int64).reshape(-1, _WORDS)

    def _class_index(self, vtable: int) -> int:
        if vtable not in self._vtables and len(self._vtables) < _MAX_VTABLES:
            name = self._class_name(vtable)
            self._vtables[vtable] = len(self.class_names) if name else -1
            self.class_names += [name] if name else []
        return self._vtables.get(vtable, -1)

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
