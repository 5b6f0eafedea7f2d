"""What we know of each allocator. To add one, subclass `Allocator` and give it a row here."""

from memwatchdog.evidence.allocators.base import Allocator, HeapReader
from memwatchdog.evidence.allocators.glibc.allocator import Glibc
from memwatchdog.evidence.allocators.musl import Musl
from memwatchdog.evidence.elf.module import Module, Modules
from memwatchdog.probe.procfs import ProcFS

ALLOCATORS: tuple[type[Allocator], ...] = (
    Glibc,
    Musl,
    Allocator,  # Any other with the usual functions: jemalloc, tcmalloc, mimalloc.
)


def allocator_in(module: Module) -> Allocator:
    return next(kind(module) for kind in ALLOCATORS if kind.is_in(module))


def find_heap(procfs: ProcFS, modules: Modules) -> HeapReader | None:
    """Return the first heap that can be counted."""
    for kind in ALLOCATORS:
        if heap := kind.heap(procfs, modules):
            return heap
    return None
