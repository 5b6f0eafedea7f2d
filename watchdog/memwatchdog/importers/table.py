"""Reads a CSV file of any dialect that has a time and a memory column."""

import csv
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

from memwatchdog.importers import columns as find
from memwatchdog.importers import numbers, times
from memwatchdog.importers.columns import Column
from memwatchdog.importers.source import Row, Source
from memwatchdog.model.sample import COLUMNS, Sample
from memwatchdog.model.units import DAY, KIB, MIB, format_size

MAX_COLUMNS = 2000
_MAX_TITLE_ROWS = 3
_Cells = Sequence[str]
_Field = tuple[int, int, Callable[[str], int | None]]
"""A place in the sample, the column that fills it, and its reader."""


class NotATable(Exception):
    """The message completes a sentence that begins with the file's name."""


def read_table(source: Source, head: list[str], rest: Iterator[str]) -> Iterator[Row]:
    """`head`, the first lines, decides how all of them are read."""
    delimiter = _delimiter(head)
    preview = [_split(line, delimiter) for line in head]
    first, columns = _columns(source, preview)
    when = find.find_time(source, columns)
    labels, pid = find.find_labels(columns, when[-1])
    others = [
        c for c in columns if c not in (*when, *labels, pid) or c.title in source.hints.columns
    ]
    series = _series(source, others, columns, delimiter)
    lines: Iterator[str] = chain(head[first:], rest)
    order: str | None = source.hints.date_order
    if not order and when[0].cells and times.open_date(when[0].cells[0]):
        order, lines = _date_order(source, lines, delimiter, when[0])
    read_time = _time_reader(source, when, order or "ymd")
    read_name = _name_reader(labels, pid)
    blank: list[float | None] = [None] * (1 + len(COLUMNS))
    width, default = 1 + max(index for _, fields in series for _, index, _ in fields), source.name

    def rows() -> Iterator[Row]:
        for number, line in enumerate(lines, first + 1):
            cells = (
                _split(line, delimiter)
                if '"' in line or delimiter == " "
                else line.split(delimiter)
            )
            try:
                blank[0] = read_time(cells)
                name = read_name(cells) if read_name else ""
                if len(cells) < width:
                    raise ValueError("it is cut short")
                for title, fields in series:
                    values = blank.copy()
                    for place, index, read in fields:
                        if cell := cells[index]:
                            values[place] = read(cell)
                    if values != blank:
                        label = f"{name} {title}" if name and title else name or title or default
                        yield label, Sample.from_row(values)
            except (ValueError, IndexError) as fault:
                if any(map(_is_value, cells)):  # Else a blank row, a remark or the header again.
                    source.skip(
                        number, fault if isinstance(fault, ValueError) else "it is cut short"
                    )

    return rows()


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split()
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _is_value(cell: str) -> bool:
    return bool(numbers.split_amount(cell)) or times.is_written_time(cell)


def _delimiter(head: list[str]) -> str:
    """Return the mark that cuts most lines alike. A comma may be a decimal one, so it is late."""
    lines = [line for line in head if line.strip()][:60]
    # A command line may hold any mark, so first ask for cuts that leave a time and a number.
    for counts in (_is_value, bool):
        for mark in "\t;|, " if counts is bool else "\t;|,":
            if 2 * sum(sum(map(counts, _split(line, mark))) > 1 for line in lines) > len(lines):
                return mark
    raise NotATable("is not a table, or any series that can be read")


def _columns(source: Source, preview: list[list[str]]) -> tuple[int, list[Column]]:
    """Return where the data begins, and the columns. Titles and remarks may come before."""
    if max(map(len, preview)) > MAX_COLUMNS:
        raise source.error(f"has more than {MAX_COLUMNS} columns", "Keep those that matter")
    first = _first_data(preview)
    if first is None:
        raise NotATable("has no rows with a time and a number")
    # Rows with a time but no value yet may come first, so the header is the last row of words.
    filled = [sum(bool(cell.strip(" \xa0:-")) for cell in row) for row in preview[: first + 1]]
    worded = [n for n in range(first) if filled[n] >= 2 and not any(map(_is_value, preview[n]))]
    header = max(worded, key=lambda n: (min(filled[n], filled[first]), n), default=None)
    titles = [] if header is None else [title.strip(" #\xa0") for title in preview[header]]
    titles += [f"column {n + 1}" for n in range(len(titles), len(preview[first]))]
    rows = [row for row in preview[first:] if any(map(_is_value, row))]
    columns = []
    for index, title in enumerate(titles):
        cells = (row[index].strip() for row in rows if index < len(row))
        columns.append(Column(index, title, [c for c in cells if c.lower() not in numbers.MISSING]))
    return first, columns


def _first_data(preview: list[list[str]]) -> int | None:
    """A title may hold a date and a number too. Then a header follows it, and none precedes it."""
    data = (n for n, row in enumerate(preview) if sum(map(_is_value, row)) >= 2)
    opening = list(islice(data, _MAX_TITLE_ROWS + 1))
    for number in opening:
        above = (row for row in reversed(preview[:number]) if any(map(str.strip, row)))
        if _is_header(next(above, []), preview[number]):
            return number
    return next(iter(opening), None)


def _is_header(row: list[str], below: list[str]) -> bool:
    return len(row) == len(below) and not any(map(_is_value, row)) and find.names_time(row)


def _series(
    source: Source, others: list[Column], columns: list[Column], delimiter: str
) -> list[tuple[str, list[_Field]]]:
    """Return the series in each row: a title, and how to fill a sample."""

    def field(name: str, column: Column) -> _Field:
        decimal = _decimal(source, column, columns, delimiter)
        unit = _unit(source, column, decimal) if name.endswith("_bytes") else 1
        return 1 + COLUMNS.index(name), column.index, numbers.amount_reader(unit, decimal)

    if not source.hints.columns and (own := find.find_own(others)):
        return [("", [field(name, column) for name, column in own.items()])]
    chosen = find.find_memory(source, others)
    if len(chosen) == 1 and not chosen[0].has_units and len(others) < len(columns) - 1:
        return [("", [field(find.field_for(chosen[0].title), chosen[0])])]
    return [(column.title, [field(find.field_for(column.title), column)]) for column in chosen]


def _decimal(source: Source, column: Column, columns: list[Column], delimiter: str) -> str:
    if mark := source.hints.decimal or numbers.decimal_mark(column.cells):
        return mark
    doubtful = next((cell for cell in column.cells if "," in cell or "." in cell), None)
    mark = "," if "," in (doubtful or "") else "."
    if doubtful and not column.has_units and find.unit_in(column.title) == 1:
        return numbers.other_mark(mark)  # There are no fractions of a byte.
    if proven := numbers.decimal_mark(cell for other in columns[:50] for cell in other.cells[:50]):
        return proven
    # Spreadsheets use semicolons because the comma is taken.
    usual = "," if delimiter == ";" else "."
    if not doubtful or mark == usual:
        return usual
    raise source.error(
        f"has {doubtful!r} under {column.title!r}, where {mark!r} may mark decimals or thousands",
        "Say which mark is the decimal one: --decimal . or --decimal ,",
    )


def _unit(source: Source, column: Column, decimal: str) -> int:
    if source.hints.unit_bytes or column.has_units:
        return source.hints.unit_bytes or 1
    if unit := find.unit_in(column.title):
        return unit
    amounts = filter(None, map(numbers.split_amount, column.cells))
    largest = max((_leniently(digits, decimal) for digits, _ in amounts), default=MIB * MIB)
    if largest < 256 * KIB:
        raise source.error(
            f"gives no unit for {column.title!r}, and {largest:,.0f} is too little to be bytes",
            "Name the unit, such as --unit KiB or --unit MiB",
        )
    if largest < 4 * MIB:
        source.notes.append(
            f"Read {column.title!r} as bytes, about {format_size(largest)}; --unit says otherwise."
        )
    return 1


def _date_order(
    source: Source, lines: Iterator[str], delimiter: str, column: Column
) -> tuple[str, Iterator[str]]:
    """Read on until a date shows whether the day comes first. Return the lines anew."""
    seen = tempfile.SpooledTemporaryFile(MIB, "w+", encoding="utf-8")  # noqa: SIM115

    def again() -> Iterator[str]:
        with seen:
            seen.seek(0)
            yield from (line.removesuffix("\n") for line in seen)

    for line in lines:
        seen.write(line + "\n")
        for cell in islice(_split(line, delimiter), column.index, column.index + 1):
            if order := times.proven_order(cell):
                return order, chain(again(), lines)
    seen.close()
    raise source.error(
        f"has dates like {column.cells[0]!r}, where either the day or the month may come first",
        "Say which with --date-order dmy or --date-order mdy",
    )


def _time_reader(source: Source, when: list[Column], order: str) -> Callable[[_Cells], float]:
    column, index = when[0], when[0].index
    read: Callable[[str], float] = times.WrittenTimes(order)
    if len(when) == 2:
        return lambda cells: read(f"{cells[index]} {cells[when[1].index]}")
    if times.is_stopwatch(find.words(column.title), column.cells):
        read = times.stopwatch
    elif column.cells and re.fullmatch(r"\d\d?:\d\d", column.cells[0]):
        source.notes.append(
            f"Read {column.cells[0]} as hours and minutes. For minutes and seconds, "
            'title that column "elapsed".'
        )
    elif column.is_numeric and not column.is_written_time:
        commas = any("," in cell for cell in column.cells)
        decimal = source.hints.decimal or numbers.decimal_mark(column.cells) or ".,"[commas]
        amounts = list(filter(None, map(numbers.split_amount, column.cells)))
        first, last = (_leniently(digits, decimal) for digits, _ in (amounts[0], amounts[-1]))
        unit = next(filter(None, map(times.UNITS.get, reversed(find.words(column.title)))), None)
        if not unit and 36526 < first < 73050 and 0 < abs(last - first) < len(amounts) / 100:
            unit = DAY  # A spreadsheet's date, shown as the number that it is stored as.
        read = times.number_reader(first, unit, decimal)
    return lambda cells: read(cells[index])


def _leniently(digits: str, decimal: str) -> float:
    try:
        return numbers.to_number(digits, decimal)
    except ValueError:
        return 0.0


def _name_reader(labels: Iterable[Column], pid: Column | None) -> Callable[[_Cells], str] | None:
    indexes = [column.index for column in labels]
    if not indexes and not pid:
        return None

    def read(cells: _Cells) -> str:
        name = " ".join([cells[index].strip() for index in indexes])
        return f"{name} (pid {cells[pid.index].strip()})".lstrip() if pid else name

    return read
