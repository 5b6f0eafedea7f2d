"""What a heap holds, and what grew between two counts of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from memwatchdog.model.process import ProcessKey
from memwatchdog.model.units import format_duration, format_size

FORMAT = 1
TABLES = ("size_classes", "classes", "libraries")

FRAGMENTATION_REMEDY = (
    "Call malloc_trim(0) now and then, or start the process with MALLOC_ARENA_MAX=2 and "
    "MALLOC_MMAP_THRESHOLD_=65536"
)


class Tally(NamedTuple):
    blocks: int = 0
    bytes: int = 0
    unreachable_bytes: int | None = None


Table = Mapping[str, Tally]


@dataclass(frozen=True, slots=True)
class CensusGrowth:
    """Each table holds only what grew, most first."""

    seconds: float
    in_use_bytes: int
    free_bytes: int
    unreachable_bytes: int | None
    size_classes: Table
    classes: Table
    libraries: Table

    @property
    def summary(self) -> str:
        parts = [
            f"{name} {format_size(grown, signed=True)}"
            for name, grown in (
                ("in use", self.in_use_bytes),
                ("free", self.free_bytes),
                ("unreachable", self.unreachable_bytes),
            )
            if grown is not None
        ]
        return f"In {format_duration(self.seconds)}: {', '.join(parts)}"


@dataclass(frozen=True, slots=True)
class Census:
    """Sizes are those of chunks, with their headers, as `mallinfo2` counts them."""

    key: ProcessKey
    time: float
    """Unix seconds."""
    uptime: float
    """Seconds since boot, which a clock that is set does not disturb."""
    arenas: int
    blocks: int
    in_use_bytes: int
    """With the blocks that malloc mapped one by one, and those in threads' caches."""
    mapped_bytes: int
    free_bytes: int
    unreachable_bytes: int | None
    """A lower bound. None where the heap is too large to search."""
    size_classes: Table = field(default_factory=dict)
    classes: Table = field(default_factory=dict)
    """By the C++ class whose vtable a block starts with."""
    libraries: Table = field(default_factory=dict)
    """By the library that one of a block's first words points into."""
    notes: tuple[str, ...] = ()
    growth: CensusGrowth | None = None
    file: Path | None = None

    @property
    def summary(self) -> str:
        text = (
            f"{format_size(self.in_use_bytes)} in use in {self.blocks:,} blocks, "
            f"{format_size(self.free_bytes)} free"
        )
        if self.unreachable_bytes:
            return f"{text}, at least {format_size(self.unreachable_bytes)} unreachable"
        return text if self.unreachable_bytes is None else f"{text}, none found unreachable"

    def since(self, earlier: "Census") -> CensusGrowth:
        return CensusGrowth(
            self.uptime - earlier.uptime,
            self.in_use_bytes - earlier.in_use_bytes,
            self.free_bytes - earlier.free_bytes,
            _minus(self.unreachable_bytes, earlier.unreachable_bytes),
            *(_grown(getattr(self, name), getattr(earlier, name)) for name in TABLES),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            **self.key._asdict(),
            "time": self.time,
            "uptime": self.uptime,
            "summary": self.summary,
            "arenas": self.arenas,
            "blocks": self.blocks,
            "mapped_bytes": self.mapped_bytes,
            **_totals_and_tables(self),
            "notes": list(self.notes),
            "growth": self.growth
            and {"seconds": self.growth.seconds, **_totals_and_tables(self.growth)},
        }

    @classmethod
    def from_json(cls, document: Any) -> "Census":
        """Raises ValueError for anything but a census in this format."""
        try:
            if document["format"] != FORMAT:
                raise ValueError("a census in another format")
            counts = ("arenas", "blocks", "in_use_bytes", "mapped_bytes", "free_bytes")
            fields: dict[str, Any] = {name: int(document[name]) for name in counts}
            fields |= {name: _read_table(document[name]) for name in TABLES}
            return cls(
                ProcessKey(*(document[name] for name in ProcessKey._fields)),
                float(document["time"]),
                float(document["uptime"]),
                unreachable_bytes=_optional(document["unreachable_bytes"]),
                notes=tuple(map(str, document["notes"])),
                **fields,
            )
        except (KeyError, TypeError, OverflowError) as error:
            raise ValueError("not a census") from error


def _optional(value: Any) -> int | None:
    return None if value is None else int(value)


def _read_table(rows: Any) -> Table:
    return {
        str(row["name"]): Tally(
            int(row["blocks"]), int(row["bytes"]), _optional(row["unreachable_bytes"])
        )
        for row in rows
    }


def _totals_and_tables(source: Census | CensusGrowth) -> dict[str, Any]:
    return {
        "in_use_bytes": source.in_use_bytes,
        "free_bytes": source.free_bytes,
        "unreachable_bytes": source.unreachable_bytes,
    } | {
        table: [{"name": name, **tally._asdict()} for name, tally in getattr(source, table).items()]
        for table in TABLES
    }


def _minus(now: int | None, before: int | None) -> int | None:
    return None if now is None or before is None else now - before


def _grown(now: Table, before: Table) -> Table:
    changes = {}
    for name, tally in now.items():
        old = before.get(name, Tally(0, 0, 0))
        if tally.bytes > old.bytes:
            changes[name] = Tally(
                tally.blocks - old.blocks,
                tally.bytes - old.bytes,
                _minus(tally.unreachable_bytes, old.unreachable_bytes),
            )
    return dict(sorted(changes.items(), key=lambda item: -item[1].bytes))
