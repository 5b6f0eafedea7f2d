"""Reads `sar -r`, alone or among other reports: the memory of a whole machine."""

import re
from collections.abc import Iterable, Iterator, Sequence

from memwatchdog.importers.numbers import tool_amount
from memwatchdog.importers.source import Row, Source
from memwatchdog.importers.sysstat import BANNER, timed_lines
from memwatchdog.model.sample import Sample
from memwatchdog.model.units import KIB

_USED, _CACHES = "kbmemused", ("kbbuffers", "kbcached")
_ROUNDING = 0.02
"""Of %memused, which has two decimals."""


def recognises(head: Sequence[str]) -> bool:
    return any(BANNER.match(line) or re.search(r"\skbmemused\s+%memused", line) for line in head)


def read(source: Source, lines: Iterable[str]) -> Iterator[Row]:
    titles: list[str] = []
    column, caches = None, None
    for number, time, line in timed_lines(source, lines):
        cells = line.split()
        if cells and not cells[0][0].isdigit():
            titles = cells if _USED in cells else []
        elif titles and time is not None:
            column = column or titles[source.choose(titles, _USED)]
            row = dict(zip(titles, cells, strict=False))
            try:
                if caches is None:
                    caches = _CACHES if column == _USED and _counts_cache(row) else ()
                used, *cached = (tool_amount(source, row[t], KIB) for t in (column, *caches))
                yield column, Sample(time, max(used - sum(cached), 0))
            except (ValueError, KeyError) as fault:
                source.skip(number, fault if isinstance(fault, ValueError) else "it is cut short")
    if not column:
        raise source.error("is sysstat's output, without memory", "Record with `sar -r`")
    source.took(" - ".join((column, *(caches or ()))), KIB)


def _counts_cache(row: dict[str, str]) -> bool:
    """An old sar calls all that is not free used, so a filling cache would look like a leak."""
    if not all(row.get(title, "").isdecimal() for title in (_USED, "kbmemfree", *_CACHES)):
        return False
    used, free = int(row[_USED]), int(row["kbmemfree"])
    share = 100 * used / max(used + free, 1)
    fits = used > sum(int(row[title]) for title in _CACHES)
    return fits and abs(share - float(row["%memused"].replace(",", "."))) < _ROUNDING
