"""Reads what pidstat, psrecord and mprof write."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from memwatchdog.model.sample import Sample
from memwatchdog.model.units import KIB, MIB
from memwatchdog.store.series import times
from memwatchdog.store.series.numbers import amount_reader
from memwatchdog.store.series.source import Row, Source

PIDSTAT = re.compile(r"\s(?:PID|TGID)\s.*\sCommand\s*$")
PSRECORD = re.compile(r"\s*#\s*Elapsed\stime\s.*Real\s\(MB\)")
MPROF = re.compile(r"\s*(?:MEM|CHLD \d+) [\d.]+ [\d.]+\s*$")

_KIBIBYTES, _MEBIBYTES = amount_reader(KIB), amount_reader(MIB)
_SECONDS = times.number_reader(0, 1.0, ".")
_STAMP = re.compile(r"\s*(\d\d?:\d\d:\d\d(?:\s[AP]M)?|\d{9,10})\s")


def read_pidstat(source: Source, lines: Iterable[str]) -> Iterator[Row]:
    """Other reports (-u, -d) may come between those on memory, and each has its own header."""
    titles: list[str] = []
    clock, seen_memory = times.WrittenTimes("ymd"), False
    for number, line in enumerate(lines, 1):
        if line.startswith("Linux "):
            clock = times.WrittenTimes("ymd", _pidstat_date(source, line))
        elif "Command" in line and PIDSTAT.search(line):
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


def _pidstat_date(source: Source, banner: str) -> float:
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


def read_psrecord(source: Source, lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if line.lstrip()[:1].isdigit():
            try:
                elapsed, _, real, _, *_ = line.split()
                yield source.name, Sample(_SECONDS(elapsed), _MEBIBYTES(real))
            except ValueError:
                source.skip(number, "it is not psrecord's four numbers")


def read_mprof(source: Source, lines: Iterable[str]) -> Iterator[Row]:
    command = source.name
    for number, line in enumerate(lines, 1):
        try:
            match line.split():
                case ["CMDLINE", program, *arguments]:
                    command = " ".join([program.rpartition("/")[2], *arguments])
                case ["MEM", size, time]:
                    yield command, Sample(_SECONDS(time), _MEBIBYTES(size))
                case ["CHLD", child, size, time]:
                    yield f"child {child} of {command}", Sample(_SECONDS(time), _MEBIBYTES(size))
                case ["MEM" | "CHLD", *_]:
                    raise ValueError("it is cut short")
        except ValueError as fault:
            source.skip(number, fault)
