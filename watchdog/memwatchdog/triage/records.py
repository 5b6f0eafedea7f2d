"""What a leak checker said, in terms that all of them share."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

MAX_DEPTH = 256
"""Frames kept of one stack. LeakSanitizer prints no more."""


class Tool(str, Enum):
    LSAN = "lsan"
    VALGRIND = "valgrind"
    CUDA = "compute-sanitizer"

    @property
    def label(self) -> str:
        return {Tool.LSAN: "LeakSanitizer", Tool.VALGRIND: "Valgrind"}.get(self, self.value)


class Kind(str, Enum):
    DIRECT = "direct"
    INDIRECT = "indirect"
    POSSIBLE = "possible"
    REACHABLE = "reachable"
    SUPPRESSED = "suppressed"


class Amount(NamedTuple):
    bytes: int = 0
    blocks: int = 0

    def plus(self, other: "Amount") -> "Amount":
        return Amount(self.bytes + other.bytes, self.blocks + other.blocks)


def total(amounts: Iterable[Amount]) -> Amount:
    return Amount(*map(sum, zip(*amounts, strict=True)))


class LogFrame(NamedTuple):
    address: int
    function: str | None = None
    library: str | None = None
    """A file name without a folder."""
    offset: int | None = None
    file: str | None = None
    line: int | None = None

    def describe(self) -> str:
        """Return "parse (config.c:12)", "open (libfoo.so)" or "libfoo.so+0x1142"."""
        if self.file:
            place = f"{self.file}:{self.line}" if self.line else self.file
        elif self.library and self.offset is not None:
            place = f"{self.library}+{self.offset:#x}"
        elif self.library:
            place = self.library if self.function else f"{self.address:#x} in {self.library}"
        else:
            place = f"{self.address:#x}"
        return f"{self.function} ({place})" if self.function else place


@dataclass(slots=True)
class Record:
    kind: Kind
    amount: Amount
    indirect_bytes: int = 0
    """What Valgrind says is lost only through these blocks. It is not part of `amount`."""
    frames: list[LogFrame] = field(default_factory=list)
    """Innermost first. The first is the allocator."""


@dataclass(slots=True)
class Report:
    """One leak check of one process."""

    tool: Tool
    records: list[Record] = field(default_factory=list)
    summary: dict[Kind, Amount] = field(default_factory=dict)
    """The tool's own totals. LeakSanitizer gives one, which stands under DIRECT."""
    checked: bool = False
    """Whether the log shows that the check ran, even if it found nothing."""
    restated: int = 0
    """How many other reports of the same process it stands for."""
    is_mixed: bool = False
    """Whether its lines were mixed with another's, with no prefix to tell them apart."""

    @property
    def has_result(self) -> bool:
        return bool(self.checked or self.records or self.summary)
