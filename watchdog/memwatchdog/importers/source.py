"""What every series reader is given, and what it gives."""

from dataclasses import dataclass, field
from typing import Literal

from memwatchdog.model.errors import BadInput
from memwatchdog.model.sample import Sample

Row = tuple[str, Sample]
"""The name of a series, and one of its samples."""


@dataclass(frozen=True, slots=True)
class Hints:
    """The user's word on what a file leaves open. Each is a flag of `analyze` and `report`."""

    columns: tuple[str, ...] = ()
    time_column: str | None = None
    unit_bytes: int | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal[".", ","] | None = None


@dataclass(slots=True)
class Source:
    name: str
    """The file's name for messages, and for a series that has no other."""
    hints: Hints = Hints()
    notes: list[str] = field(default_factory=list)
    """What the reader assumed or left out, complete once the rows have been read."""
    skipped: int = 0
    first_fault: str = ""

    def skip(self, line: int, fault: object) -> None:
        self.skipped += 1
        self.first_fault = self.first_fault or f"line {line}: {str(fault)[:120]}"

    def error(self, cause: str, remedy: str) -> BadInput:
        return BadInput(f"{self.name} {cause}", remedy)
