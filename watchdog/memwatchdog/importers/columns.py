"""Which columns of a table hold the time, the process and its memory."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from memwatchdog.importers import numbers, times
from memwatchdog.importers.source import Source
from memwatchdog.model.sample import COLUMNS

_TIME = {"time", "timestamp", "date", "datetime", "ts", "t", "epoch", "elapsed", "uptime", "when"}
_PID = {"pid", "process id", "tgid"}
_LABEL = {
    "name", "process", "process name", "comm", "command", "cmd", "program", "service", "target",
    "series", "metric", "app", "container", "container name", "pod", "job", "instance", "host",
    "hostname", "namespace", "unit", "worker", "proc", "proc name", "procname", "exe", "executable",
    "application", "app name", "service name", "pod name", "program name", "image name",
}  # fmt: skip
_MEMORY_BEST_FIRST = (
    {"anon", "anonymous", "rssanon"},
    {"rss", "vmrss", "resident", "res", "real", "working", "wss"},
    {"pss", "uss", "private"},
    {"mem", "memory", "ram", "memused", "kbmemused", "heap", "used"},
    {"vsz", "vms", "virt", "virtual", "vmsize"},
)
_NOT_USE = {
    "%", "percent", "percentage", "pct", "free", "available", "avail", "limit", "request", "cpu",
    "cache", "cached", "buffers", "swap", "disk", "partition", "io",
}  # fmt: skip
_COUNTS = {
    "fds": "descriptors",
    "descriptors": "descriptors",
    "threads": "threads",
    "mappings": "mappings",
}


def words(title: str) -> list[str]:
    """Split "usedMemory (MiB)" into used, memory, mib."""
    title = re.sub(r"[kKMGT]i?B", lambda unit: f" {unit[0].lower()} ", title)
    return re.findall(r"[^\W_]+|%", re.sub(r"([a-z])([A-Z])", r"\1 \2", title).lower())


def field_for(title: str) -> str:
    """Return the field of a sample that a column or a metric with this title fills."""
    parts = words(title.partition("{")[0])
    if "_".join(parts) in COLUMNS and parts[0] not in (
        "file",
        "shmem",
        "swap",
        "virtual",
    ):
        return "_".join(parts)
    return _COUNTS.get(parts[-1], "rss_bytes") if parts else "rss_bytes"


def unit_in(title: str) -> int | None:
    parts = words(title.partition("{")[0])
    if parts[:1] == ["kbmemused"]:  # sar
        return 1024
    if parts in (["mem", "real"], ["mem", "virtual"]):  # psrecord
        return 2**20
    if len(parts) > 1 and parts[-1] in ("k", "m", "g"):
        return numbers.HEADER_UNITS[f"{parts[-1]}b"]
    known = (part for part in reversed(parts) if part != "b" or "(B)" in title or "[B]" in title)
    return next(filter(None, map(numbers.HEADER_UNITS.get, known)), None)


@dataclass(frozen=True, slots=True)
class Column:
    index: int
    title: str
    cells: Sequence[str]
    """Its first cells that are not empty."""

    @property
    def key(self) -> str:
        return " ".join(words(self.title))

    @property
    def is_numeric(self) -> bool:
        return 2 * sum(bool(numbers.split_amount(c)) for c in self.cells[:20]) > len(
            self.cells[:20]
        )

    @property
    def is_written_time(self) -> bool:
        return 2 * sum(map(times.is_written_time, self.cells[:20])) > len(self.cells[:20])

    @property
    def has_units(self) -> bool:
        return any((numbers.split_amount(cell) or "  ")[1].strip() for cell in self.cells[:20])


def named(source: Source, columns: Sequence[Column], title: str, flag: str) -> Column:
    found = [column for column in columns if column.title == title]
    found = found or [column for column in columns if column.key == " ".join(words(title))]
    if not found:
        raise source.error(f"has no column {title!r}", f"Give {flag} one of {listed(columns)}")
    return found[0]


def listed(columns: Sequence[Column]) -> str:
    more = ", ..." if len(columns) > 20 else ""
    return ", ".join(repr(column.title[:60]) for column in columns[:20]) + more


def names_time(titles: Sequence[str]) -> bool:
    return any(_TIME & set(words(title)) for title in titles)


def find_time(source: Source, columns: Sequence[Column]) -> list[Column]:
    """Return the time's column, or those of the date and the time of day."""
    if source.hints.time_column:
        return [named(source, columns, source.hints.time_column, "--time-column")]
    written = [column for column in columns if column.is_written_time]
    clocks = [column for column in written if ":" in column.cells[0]]
    dates = [column for column in written if column not in clocks]
    if clocks and dates and not re.search(r"\d[-/.]\d+[-/.]", clocks[0].cells[0]):
        return [dates[0], clocks[0]]
    numeric = [c for c in columns if c.is_numeric and not c.has_units and "cpu" not in c.key]
    titled = [c for c in numeric if _TIME & set(words(c.title)) or c.key in times.UNITS]
    unix = [
        c for c in numeric[:1] if re.fullmatch(r"[12]\d{9}(\d{3})?([.,]\d+)?", c.cells[0].strip())
    ]
    found = clocks + titled + dates + [c for c in unix if _rank(c) is None]
    if not found:
        raise source.error(
            "has no column that is clearly the time", f"Give --time-column one of {listed(columns)}"
        )
    return [next((column for column in found if len(set(column.cells)) > 1), found[0])]


def find_labels(columns: Sequence[Column], time: Column) -> tuple[list[Column], Column | None]:
    """Return the columns that name the process, and the one with its pid."""
    pid = next((column for column in columns if column.key in _PID), None)
    labels = [column for column in columns if column.key in _LABEL and column.cells]
    if all(_rank(column) is None for column in columns):
        # A dashboard titles each column of amounts by its series, which may be called "worker".
        labels = [column for column in labels if not _holds_amounts(column)]
    if not labels and not pid:
        texts = (c for c in columns if c.cells and not (c.is_numeric or c.is_written_time))
        labels = [column for column in texts if _takes_turns(column.cells, time.cells)][:1]
    return labels, pid


def _holds_amounts(column: Column) -> bool:
    in_bytes = (re.fullmatch(r"\d{7,}(\.\d+)?", cell) for cell in column.cells[:20])
    return column.is_numeric and (column.has_units or all(in_bytes))


def _takes_turns(cells: Sequence[str], moments: Sequence[str]) -> bool:
    """Words that differ between rows of one time, or come round in order, can only be names."""
    if len(set(cells[:2])) < 2:
        return False
    count = len(set(cells))
    in_order = len(cells) >= 3 * count and cells[count:] == cells[:-count]
    return in_order or 3 * len(set(moments)) <= 2 * len(moments)


def find_own(columns: Sequence[Column]) -> dict[str, Column]:
    """Return the columns of a file in our own format, by field. Empty for any other file."""
    own = {c.key.replace(" ", "_"): c for c in columns}
    own = {name: column for name, column in own.items() if name in COLUMNS}
    return own if own.keys() & {"rss_bytes", "anon_bytes", "gpu_bytes"} else {}


def find_memory(source: Source, columns: Sequence[Column]) -> list[Column]:
    """Return the columns to judge, each a series of its own."""
    if source.hints.columns:
        return [named(source, columns, title, "--column") for title in source.hints.columns]
    numeric = [column for column in columns if column.is_numeric and "%" not in column.title]
    ranks = [_rank(column) for column in numeric]
    best = min((rank for rank in ranks if rank is not None), default=None)
    likely = [column for column, rank in zip(numeric, ranks, strict=True) if rank == best]
    if len(likely) > 1:  # A machine's total is its size, and never changes.
        likely = [column for column in likely if "total" not in words(column.title)] or likely
    if dashboard := [column for column in numeric if column.has_units or "{" in column.title]:
        # In kubectl's output, 5m is thousandths of a processor.
        return [c for c in dashboard if c.key not in ("cpu", "cpu cores")] or dashboard
    if len(likely) == 1 and not _NOT_USE & set(words(likely[0].title)):
        if len(numeric) > 1:
            source.notes.append(f"Read the column {likely[0].title!r}; --column picks another.")
        return likely
    if not likely:
        raise source.error("has no column of numbers beside the time", "Check that it is a series")
    raise source.error(
        "does not make clear which column holds the memory",
        f"Give --column, once or more, with {listed(numeric)}",
    )


def _rank(column: Column) -> int | None:
    parts = set(words(column.title))
    if parts & _NOT_USE:
        return None
    if parts & _MEMORY_BEST_FIRST[-1]:  # "Virtual memory" is not just "memory".
        return len(_MEMORY_BEST_FIRST) - 1
    return next((rank for rank, names in enumerate(_MEMORY_BEST_FIRST) if parts & names), None)
