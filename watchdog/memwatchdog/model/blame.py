"""The answer to "which library keeps the memory?"."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from memwatchdog.model.frames import Frame, without_parameters
from memwatchdog.model.units import format_rate


class Method(str, Enum):
    BREAKPOINTS = "breakpoints"
    UPROBES = "uprobes"
    CENSUS = "census"


class Finding(str, Enum):
    LEAK = "leak"
    FRAGMENTATION = "fragmentation"
    NONE = "none"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True, slots=True)
class Stack:
    frames: tuple[Frame, ...]
    """Innermost first, from the frame that takes the blame."""
    bytes: int
    """Of the blocks that were caught here and never freed: a sample, not the whole leak."""
    blocks: int
    bytes_per_second: float
    function: str | None = None
    """The exported function through which the library was reached."""
    allocator: str | None = None
    """What the library called: `malloc`, `strdup`, `operator new(unsigned long)`, `mmap`."""

    def describe(self, depth: int = 12) -> str:
        """Return "libvendor.so+0x1142 < vendor_process_frame < main (server)"."""
        homes = [frame.library for frame in (self.frames[0], *self.frames)]
        brief = [replace(f, function=without_parameters(f.function)) for f in self.frames[:depth]]
        names = [frame.describe(home) for frame, home in zip(brief, homes, strict=False)]
        return " < ".join(names + ["…"] * (len(self.frames) > depth))


@dataclass(frozen=True, slots=True)
class Culprit:
    library: str
    bytes_per_second: float
    """Bytes allocated and kept. Resident memory grows more slowly if they are not all touched."""
    share: float
    """Of the growth, from 0 to 1."""
    stacks: tuple[Stack, ...] = ()
    """Worst first. A census alone gives none."""
    build_id: str | None = None
    block_bytes: int | None = None
    """The size of its blocks, where most have the same."""
    unreachable: bool | None = None
    """True: nothing points to its blocks. False: they are still reachable. None: not known."""

    @property
    def function(self) -> str | None:
        return next((stack.function for stack in self.stacks if stack.function), None)

    @property
    def summary(self) -> str:
        details = [format_rate(self.bytes_per_second)]
        if self.block_bytes:
            details.append(f"{self.block_bytes:,}-byte blocks")
        if self.unreachable is not None:
            details.append("unreachable" if self.unreachable else "still reachable")
        return f"{self.library} keeps {self.share:.0%} of the growth ({', '.join(details)})"


@dataclass(frozen=True, slots=True)
class Blame:
    pid: int
    method: Method
    finding: Finding
    summary: str
    """One line."""
    culprits: tuple[Culprit, ...] = ()
    """Worst first, and empty unless the finding is a leak."""
    remedy: str | None = None
    better_method: str | None = None
    """What would allow a better method than the one that ran."""
    notes: tuple[str, ...] = ()
    duration_seconds: float = 0.0
    growth_bytes_per_second: float | None = None
    allocators: tuple[str, ...] = ()
    sampled_allocations: int = 0

    def to_json(self) -> dict[str, Any]:
        from pydantic import TypeAdapter  # Every command imports this module; few need pydantic.

        document: dict[str, Any] = TypeAdapter(Blame).dump_python(self, mode="json")
        for entry, culprit in zip(document["culprits"], self.culprits, strict=True):
            entry["function"] = culprit.function
        return document

    def folded(self) -> str:
        """Return a line for each stack, outermost frame first, weighted in bytes an hour."""
        return "".join(
            ";".join(frame.describe().replace(";", ":") for frame in reversed(stack.frames))
            + f" {max(1, round(stack.bytes_per_second * 3600))}\n"
            for culprit in self.culprits
            for stack in culprit.stacks
        )
