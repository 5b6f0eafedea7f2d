"""Any series file to samples, in order of time and in little memory."""

import math
import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from memwatchdog.model.sample import Sample
from memwatchdog.model.units import GIB, MIB
from memwatchdog.store.series import prometheus, tools
from memwatchdog.store.series.source import Row, Source
from memwatchdog.store.series.table import read_table

MAX_BYTES = 2 * GIB
MAX_LINE = prometheus.MAX_BYTES
MAX_SERIES = 10_000
MAX_ROWS_TO_SORT = 2_000_000
_PREVIEW = 500
_MAX_NAME = 300


def read_series(lines: Iterable[str], source: Source) -> Iterator[Row]:
    """Yield each sample with its series' name. Raise BadInput, perhaps only at the end."""
    rows = _by_format(source, iter(lines))
    head = list(islice(rows, 20 * _PREVIEW))
    latest: dict[str, float] = {}
    total = late = 0
    for name, sample in (
        chain(head, rows) if _in_order(head) else _sorted(source, chain(head, rows))
    ):
        if sample[1] == 0 and sample[2] is None:  # Recorders write zero for a process that is gone.
            sample = sample._replace(rss_bytes=None)
        total += 1
        name = name[:_MAX_NAME]
        last = latest.get(name)
        if last is None:
            _check_room(source, len(latest))
        elif sample.time < last:
            late += 1
            continue
        latest[name] = sample.time
        yield name, sample
    _account(source, total, late)


def _by_format(source: Source, lines: Iterator[str]) -> Iterator[Row]:
    head, size = [], 0
    for line in islice(lines, _PREVIEW):
        head.append(line)
        if (size := size + len(line)) > MIB:
            break
    opening = "".join(line[:80].strip() for line in head[:20])
    if not any(map(str.strip, head)):
        raise source.error("is empty", "Give a file with a time and a memory column")
    if "\0" in opening:
        raise source.error(
            "is not a text file", "Unpack it, or save it from the spreadsheet as CSV"
        )
    if re.match(r'\{["}]|\{\s+"|\[\s*[{\]]', opening):
        return prometheus.read_prometheus(source, chain(head, lines))
    for recognises, reader in (
        (tools.PIDSTAT.search, tools.read_pidstat),
        (tools.PSRECORD.match, tools.read_psrecord),
        (tools.MPROF.match, tools.read_mprof),
    ):
        if any(recognises(line[:400]) for line in head[:20]):
            return reader(source, chain(head, lines))
    if size > 4 * MIB:
        raise source.error("has lines too long for a table", "Check that it is the file you meant")
    return read_table(source, head, lines)


def _in_order(rows: list[Row]) -> bool:
    latest: dict[str, float] = {}
    for name, sample in rows:
        if sample.time < latest.get(name, -math.inf):
            return False
        latest[name] = sample.time
    return True


def _sorted(source: Source, rows: Iterator[Row]) -> Iterator[Row]:
    """For a file with the newest row first, or in no order. Rows wait packed, as bare numbers."""
    packed: dict[str, array[float]] = {}
    for count, (name, sample) in enumerate(rows):
        if count == MAX_ROWS_TO_SORT:
            raise source.error(
                f"is out of order, and has more than {MAX_ROWS_TO_SORT:,} rows",
                "Sort it by time, oldest first",
            )
        if name not in packed:
            _check_room(source, len(packed))
            packed[name] = array("d")
        packed[name].extend([-1 if value is None else value for value in sample])
    width = len(Sample._fields)
    for name, numbers in packed.items():
        for start in sorted(range(0, len(numbers), width), key=numbers.__getitem__):
            amounts = [None if n < 0 else int(n) for n in numbers[start + 1 : start + width]]
            yield name, Sample(numbers[start], *amounts)


def _check_room(source: Source, series: int) -> None:
    if series >= MAX_SERIES:
        raise source.error(f"has more than {MAX_SERIES:,} series", "Keep the processes that matter")


def _account(source: Source, total: int, late: int) -> None:
    """A few bad rows are worth a note. Many mean that the file has been misunderstood."""
    if source.skipped > max(3, total / 10) or (source.skipped and not total):
        raise source.error(
            f"has {source.skipped:,} rows that cannot be read, first on {source.first_fault}",
            "Mend them, or name the columns with --time-column and --column",
        )
    if not total:
        raise source.error("holds no samples", "Check that the recording ran")
    if late > total / 10:
        raise source.error(f"has {late:,} rows out of order", "Sort it by time, oldest first")
    if source.skipped:
        source.notes.append(
            f"Unreadable rows left out: {source.skipped:,}, first on {source.first_fault}."
        )
    if late:
        source.notes.append(f"Rows left out because their time runs backwards: {late:,}.")
