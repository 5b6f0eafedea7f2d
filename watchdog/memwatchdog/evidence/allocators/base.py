"""What blame asks of an allocator. The defaults suit one whose layout we do not know."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Protocol

from memwatchdog.evidence.elf.module import Module, Modules
from memwatchdog.model.census import Census
from memwatchdog.model.process import ProcessKey
from memwatchdog.probe.procfs import ProcFS

CONTENT_BYTES = 16
"""Allocators keep their free lists in the first two words of a released block."""

_FILLING_S = 0.25  # A block's owner writes to it for about this long.

Pause = Callable[[], None]
"""Called every few milliseconds of work, before the process is read. It may raise to end that."""


class BlockState(NamedTuple):
    content: bytes
    """Its first bytes."""
    is_free: bool = False
    size: int = 0
    size_class: int = 0
    """As the heap's totals name it. Both are zero where the allocator does not say."""


class Watchpoint(NamedTuple):
    address: int
    length: int
    on_reads: bool


class Touch(NamedTuple):
    """A hit of a block's watchpoint."""

    age_s: float
    by_allocator: bool
    by_release_function: bool


class HeapTotals(NamedTuple):
    in_use_bytes: int
    free_bytes: int
    class_bytes: dict[int, int]
    """The bytes in use, by size class."""


class Unreachable(NamedTuple):
    addresses: set[int]
    """Of the blocks that were asked about."""
    total_bytes: int
    """In the whole heap."""


class HeapReader(Protocol):
    """Counts a heap while it is in use. Each method raises CannotDo where it cannot."""

    module: Module | None
    """The one that holds its allocator."""

    def totals(self, pause: Pause) -> HeapTotals: ...

    def census(self, key: ProcessKey, pause: Pause) -> Census: ...

    def unreachable(
        self, key: ProcessKey, addresses: Collection[int], pause: Pause
    ) -> Unreachable | None:
        """Search the process for pointers to these blocks. None if that cannot be done."""


class Allocator:
    """The allocator that one library, or a static program, holds."""

    def __init__(self, module: Module) -> None:
        self.module = module

    @staticmethod
    def is_in(module: Module) -> bool:
        """Say whether a module that has a malloc has this one."""
        return True

    @staticmethod
    def heap(procfs: ProcFS, modules: Modules) -> HeapReader | None:
        """Return None where only the kernel's counters can show growth."""
        return None

    def inspect(self, addresses: Sequence[int]) -> list[BlockState]:
        data = bytes(self.module.memory.gather(addresses, CONTENT_BYTES))
        starts = range(0, len(data), CONTENT_BYTES)
        return [BlockState(data[at : at + CONTENT_BYTES]) for at in starts]

    def watchpoint(self, address: int) -> Watchpoint:
        """Return a place that is touched when the block is released, or soon afterwards."""
        return Watchpoint(address, 8, on_reads=False)

    def is_release(self, touch: Touch) -> bool:
        """jemalloc leaves a released block untouched, so any late write may be its next owner's."""
        return touch.by_allocator or touch.age_s > _FILLING_S
