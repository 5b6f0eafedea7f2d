"""One reading of a process, and the quantities in it that can leak."""

from enum import Enum
from typing import NamedTuple

from memwatchdog.model.units import HOUR, format_count, format_size


class Signal(str, Enum):
    MEMORY = "memory"
    GPU = "gpu"
    KERNEL = "kernel"
    MAPPINGS = "mappings"
    THREADS = "threads"
    DESCRIPTORS = "descriptors"

    @property
    def in_bytes(self) -> bool:
        return self in (Signal.MEMORY, Signal.GPU, Signal.KERNEL)

    def format_amount(self, amount: float) -> str:
        """Return "41 MiB" or "120 threads"."""
        return format_size(amount) if self.in_bytes else f"{format_count(amount)} {self.value}"

    def format_rate(self, per_second: float) -> str:
        return f"{self.format_amount(per_second * HOUR)}/h"


class Sample(NamedTuple):
    """A value that was not read this time is None, never 0.

    The fields from `gpu_bytes` on are read less often than the others, so most samples lack them.
    """

    time: float
    """Seconds on a clock that never steps. Its zero does not matter."""
    rss_bytes: int | None = None
    anon_bytes: int | None = None
    file_bytes: int | None = None
    shmem_bytes: int | None = None
    swap_bytes: int | None = None
    virtual_bytes: int | None = None
    gpu_bytes: int | None = None
    kernel_bytes: int | None = None
    mappings: int | None = None
    threads: int | None = None
    descriptors: int | None = None

    @property
    def memory_bytes(self) -> int | None:
        """What the kernel cannot drop: anonymous, shared and swapped memory, but no file cache.

        Where a source gives RSS alone, that has to do.
        """
        if self.anon_bytes is not None:
            return self.anon_bytes + (self.shmem_bytes or 0) + (self.swap_bytes or 0)
        if self.rss_bytes is not None:
            return self.rss_bytes - (self.file_bytes or 0) + (self.swap_bytes or 0)
        return None
