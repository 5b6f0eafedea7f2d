"""Sorts LeakSanitizer's phrases into reports, where processes write at once or more than once.

Only a report's first line has a pid. The rest are told apart by a prefix such as CTest's "7:", and
failing that by a frame's depth and by where its code was loaded.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from memwatchdog.triage.records import Amount, Kind, LogFrame, Record, Report, Tool, total

_MAX_OPEN = 64
"""Reports that are followed at once, and unclaimed records. It keeps the work linear."""
_MAX_PLACES = 32
_PLACE_SHIFT = 20
_NEAR = 2**30 >> _PLACE_SHIFT
"""One process's libraries lie this close together."""
_OTHER_AREA = 2**42 >> _PLACE_SHIFT
"""Further apart than this, one address is in a program and the other in a library."""
_OUTERMOST = re.compile(r"main|_start|__libc_start_\w+|start_thread|_*clone3?|thread_start")


@dataclass(slots=True, eq=False)
class _Writer:
    """One report, as far as it has been written. Positions count phrases."""

    prefix: str
    pids: set[str]
    """Its own, and those of any reports that were mixed with it."""
    began_at: int
    wrote_at: int
    report: Report = field(default_factory=lambda: Report(Tool.LSAN))
    recorded: Amount = field(default_factory=Amount)
    stack: list[LogFrame] | None = None
    places: set[int] = field(default_factory=set)

    @property
    def is_between_stacks(self) -> bool:
        if not self.stack:
            return self.stack is None
        return bool(_OUTERMOST.fullmatch(self.stack[-1].function or ""))

    def distance(self, address: int) -> int:
        """Where nothing is known of that area, it is less than another process's would be."""
        place = address >> _PLACE_SHIFT
        nearest = min((abs(place - known) for known in self.places), default=_OTHER_AREA)
        return _NEAR if nearest >= _OTHER_AREA else nearest

    def may_go_on_with(self, record: Record) -> bool:
        """Direct leaks come before indirect ones, and each by falling size."""

        def rank(one: Record) -> tuple[bool, int]:
            return one.kind is Kind.DIRECT, one.amount.bytes

        return all(rank(record) <= rank(last) for last in self.report.records[-1:])

    def take(self, record: Record) -> None:
        self.report.records.append(record)
        self.recorded, self.stack = self.recorded.plus(record.amount), record.frames


class _Unclaimed(NamedTuple):
    """A record's first line, whose writer only its first frame will tell."""

    at: int
    record: Record


class LsanReports:
    def __init__(self) -> None:
        self._writers: list[_Writer] = []
        self._open: list[_Writer] = []
        self._unclaimed: list[_Unclaimed] = []
        self._unclaimed_totals: list[Amount] = []
        self._at = 0

    def start(self, prefix: str, pid: str) -> None:
        self._at += 1
        unended = [one for one in self._open if (one.prefix, one.pids) == (prefix, {pid})]
        if unended or len(self._open) >= _MAX_OPEN:
            self._settle()
        self._open = [one for one in self._open if one not in unended][1 - _MAX_OPEN :]
        self._open.append(_Writer(prefix, {pid} - {""}, self._at, self._at))
        self._writers.append(self._open[-1])

    def record(self, prefix: str, record: Record) -> None:
        writers = self._candidates(prefix)
        if len(writers) == 1:
            writers[0].take(record)
            writers[0].wrote_at = self._at
            return
        self._unclaimed.append(_Unclaimed(self._at, record))
        if len(self._unclaimed) > _MAX_OPEN:
            writers[-1].take(self._unclaimed.pop(0).record)

    def stack_for(self, prefix: str, depth: int, address: int) -> list[LogFrame] | None:
        """Return the stack that a frame goes on, or None if it is not of a leak."""
        if not self._open:
            return None
        writers = self._candidates(prefix)
        if len(writers) == 1 and not self._unclaimed:
            writer: _Writer | None = writers[0]
            if not depth and writers[0].stack:  # Of something else, such as an invalid read.
                writers[0].stack = None
        elif depth:
            writer = min(
                (one for one in writers if len(one.stack or ()) == depth),
                key=lambda one: (one.distance(address), one.is_between_stacks, one.wrote_at),
                default=None,
            )
        else:
            writer = self._claim(writers, address)
        if writer is None:
            return None
        writer.wrote_at = self._at
        if len(writer.places) < _MAX_PLACES:
            writer.places.add(address >> _PLACE_SHIFT)
        return writer.stack

    def summary(self, prefix: str, amount: Amount) -> None:
        """Whose it is shows only once all that write together have ended."""
        writers = self._candidates(prefix)
        latest = max(writers, key=lambda one: one.wrote_at)
        is_alone = all(one.wrote_at < latest.began_at for one in writers if one is not latest)
        is_whole = latest.recorded == amount and latest.is_between_stacks and not self._unclaimed
        if len(writers) == 1 or (is_alone and is_whole):
            latest.report.summary[Kind.DIRECT] = amount
            self._open.remove(latest)
        else:
            self._unclaimed_totals.append(amount)
        if len(self._unclaimed_totals) >= len(self._open):
            self._settle()

    def suppressions_used(self, prefix: str) -> None:
        """With every leak suppressed, this is all that shows that a check ran."""
        if not self._writers:
            self._candidates(prefix)[0].report.checked = True

    def finish(self) -> list[Report]:
        """Return the reports, less each that a later one of the same process states again."""
        self._settle()
        standing: defaultdict[str, list[_Writer]] = defaultdict(list)
        dropped: set[_Writer] = set()
        for later in self._writers:
            known = (one for pid in sorted(later.pids) for one in standing[pid])
            earlier = next((o for o in known if o not in dropped and _restates(later, o)), None)
            if earlier:
                is_cut = not later.report.summary and later.recorded < earlier.recorded
                kept, lost = (earlier, later) if is_cut else (later, earlier)
                kept.report.restated += lost.report.restated + 1
                dropped.add(lost)
            for pid in later.pids:
                left = [one for one in (*standing[pid], later) if one not in dropped]
                standing[pid] = left[-_MAX_OPEN:]
        return [writer.report for writer in self._writers if writer not in dropped]

    def _candidates(self, prefix: str) -> list[_Writer]:
        if not self._open:  # The report's first line was cut off.
            self.start(prefix, "")
        self._at += 1
        return [one for one in self._open if one.prefix == prefix] or self._open

    def _claim(self, writers: list[_Writer], address: int) -> _Writer | None:
        """A process prints a record's first line after the whole of its last stack."""

        def unlikelihood(one: _Writer) -> tuple[int, int]:
            is_busy = bool(one.stack) and not one.is_between_stacks
            return max(one.distance(address), (_NEAR + 1) * is_busy), one.wrote_at

        for writer in sorted(writers, key=unlikelihood):
            if writer.stack == []:
                return writer
            since = writer.wrote_at if writer.report.records else 0  # New ones are all alike.
            if later := [one for one in self._unclaimed if one.at > since]:
                first = _likeliest(later, writer, writers)
                self._unclaimed = [one for one in self._unclaimed if one is not first]
                writer.take(first.record)
                return writer
        return None

    def _settle(self) -> None:
        """Reports that were mixed answer together for their summaries."""
        for unclaimed in self._unclaimed:
            self._writers[-1].take(unclaimed.record)
        if self._unclaimed_totals:
            mixed = self._open or self._writers[-1:]
            stated, recorded = total(self._unclaimed_totals), total(one.recorded for one in mixed)
            missing = Amount(*(max(a - b, 0) for a, b in zip(stated, recorded, strict=True)))
            pids = set().union(*(one.pids for one in mixed))
            for writer in mixed:
                own = writer.report.summary.get(Kind.DIRECT, writer.recorded)
                writer.report.summary[Kind.DIRECT], missing = own.plus(missing), Amount()
                writer.report.is_mixed, writer.pids = True, pids
            self._open = []
        self._unclaimed, self._unclaimed_totals = [], []


def _likeliest(unclaimed: list[_Unclaimed], writer: _Writer, all_: list[_Writer]) -> _Unclaimed:
    """Workers of one program tend to leak alike. Failing that, the earliest that fits."""
    index = len(writer.report.records)
    alike = {record.amount for one in all_ for record in one.report.records[index : index + 1]}
    had = [record.amount for record in writer.report.records[-1:]]

    def likelihood(one: _Unclaimed) -> tuple[bool, ...]:
        amount = one.record.amount
        return writer.may_go_on_with(one.record), amount in alike, amount not in had

    return max(unclaimed, key=likelihood)


def _restates(later: _Writer, earlier: _Writer) -> bool:
    """A pid recurs in containers, but then the code lies elsewhere or is other code."""
    if later.began_at < earlier.wrote_at:
        return False
    before, now = ({tuple(r.frames) for r in one.report.records} for one in (earlier, later))
    addresses = {frame.address for stack in before for frame in stack}
    frames = {frame for stack in before for frame in stack}
    same_code = all(f in frames or f.address not in addresses for stack in now for f in stack)
    return same_code and not before.isdisjoint(now)
