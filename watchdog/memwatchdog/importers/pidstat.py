"""Reads the output of `pidstat -r`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from memwatchdog.importers import times
from memwatchdog.importers.numbers import amount_reader
from memwatchdog.importers.source import Row, Source
from memwatchdog.model.sample import Sample
from memwatchdog.model.units import KIB

_HEADER = re.compile(r"\s(?:PID|TGID)\s.*\sCommand\s*$")
_KIBIBYTES = amount_reader(KIB)
_STAMP = re.compile(r"\s*(\d\d?:\d\d:\d\d(?:\s[AP]M)?|\d{9,10})\s")


def recognises(head: Sequence[str]) -> bool:
    return any(map(_HEADER.search, head))


def read(source: Source, lines: Iterable[str]) -> Iterator[Row]:
    """Other reports (-u, -d) may come between those on memory, and each has its own header."""
    titles: list[str] = []
    clock, seen_memory = times.WrittenTimes("ymd"), False
    for number, line in enumerate(lines, 1):
        if line.startswith("Linux "):
            clock = times.WrittenTimes("ymd", _banner_date(source, line))
        elif "Command" in line and _HEADER.search(line):
            titles = line.split()
            while titles[0] not in ("UID", "USER", "PID", "TGID") and len(titles) > 1:
                del titles[0]
            seen_memory |= "RSS" in titles
        elif "RSS" in titles and (stamp := _STAMP.match(line)):
            cells = line[stamp.end() :].split(None, len(titles) - 1)
            row = dict(zip(titles, cells, strict=False))
            try:
                time = clock(stamp[1]) if ":" in stamp[1] else float(stamp[1])
                if (pid := row.get("PID") or row["TGID"]) != "-":  # Else one of its threads.
                    rss = _KIBIBYTES(row["RSS"].replace(",", ".").replace("B", ""))
                    yield f"{row['Command'].strip()} (pid {pid})", Sample(time, rss)
            except (ValueError, KeyError) as fault:
                source.skip(number, fault if isinstance(fault, ValueError) else "it is cut short")
    if not seen_memory:
        raise source.error("is pidstat's output, without memory", "Record with `pidstat -r`")


def _banner_date(source: Source, banner: str) -> float:
    """The banner's date only labels the times of day, so a doubt about it stops nothing."""
    for word in reversed(banner.split()):
        if re.fullmatch(r"\d+([-/.])\d+\1\d+", word):
            order = source.hints.date_order or times.proven_order(word)
            if not order and times.open_date(word) and not source.notes:
                source.notes.append(
                    f"Read {word} with the month first; --date-order says otherwise."
                )
            with suppress(ValueError):
                return times.midnight(word, order or "mdy")
    return 0.0
