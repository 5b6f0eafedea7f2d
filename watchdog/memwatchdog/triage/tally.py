"""Sums reports by stack and by library, and sets a long run beside a short one."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from memwatchdog.triage import cuda
from memwatchdog.triage.owners import Owner, owner_of
from memwatchdog.triage.records import Amount, Kind, LogFrame, Record, Report, Tool, total


class Reachability(str, Enum):
    LOST = "lost"
    POSSIBLE = "possibly_lost"
    REACHABLE = "reachable"
    SUPPRESSED = "suppressed"


_STATES = {
    Kind.DIRECT: Reachability.LOST,
    Kind.INDIRECT: Reachability.LOST,
    Kind.POSSIBLE: Reachability.POSSIBLE,
    Kind.REACHABLE: Reachability.REACHABLE,
    Kind.SUPPRESSED: Reachability.SUPPRESSED,
}
_PAGE_MASK = 0xFFF


@dataclass(slots=True)
class LeakSite:
    """One call stack, and all that it left in one state."""

    state: Reachability
    tool: Tool
    frames: tuple[LogFrame, ...]
    owner: Owner
    amount: Amount = field(default_factory=Amount)
    baseline: Amount | None = None
    """What it left in the short run, once compared with one."""

    @property
    def is_gpu_memory(self) -> bool:
        return self.tool is Tool.CUDA and not cuda.is_pinned_host_memory(self.frames)

    @property
    def growth_bytes(self) -> int:
        return self.amount.bytes - self.baseline.bytes if self.baseline else 0

    @property
    def trend(self) -> str | None:
        if self.baseline is None:
            return None
        if self.growth_bytes <= 0:
            return "bounded"
        return "grows" if self.baseline.blocks else "new"


class Library(NamedTuple):
    name: str
    sites: list[LeakSite]
    """Worst first."""

    def amount(self, state: Reachability) -> Amount:
        return total(site.amount for site in self.sites if site.state is state)

    @property
    def growth_bytes(self) -> int:
        return sum(max(site.growth_bytes, 0) for site in self.sites)

    @property
    def one_time_bytes(self) -> int:
        return sum(site.amount.bytes for site in self.sites if site.owner.once)

    @property
    def entry_points(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (site.owner.function for site in self.sites))))


class LeakTotals:
    def __init__(self, reports: Iterable[Report] = ()) -> None:
        self.totals = dict.fromkeys(Reachability, Amount())
        self.unrecorded_bytes = 0
        """Lost according to a summary, with no record to say where."""
        self.reports = 0
        self.without_summary = 0
        self.restated_reports = 0
        self.mixed_reports = 0
        self._cuda_bytes = 0
        self.tools: list[Tool] = []
        self.baseline: LeakTotals | None = None
        self._sites: dict[Hashable, LeakSite] = {}
        for report in reports:
            self.add(report)

    def add(self, report: Report) -> None:
        recorded = dict.fromkeys(Reachability, Amount())
        for record, amount in _counted_once(report.records):
            state, frames = _STATES[record.kind], tuple(record.frames)
            key = (state, tuple(map(_identity, frames)))
            if key not in self._sites:
                callers = cuda.from_the_allocator(frames) if report.tool is Tool.CUDA else frames
                self._sites[key] = LeakSite(state, report.tool, frames, owner_of(callers))
            self._sites[key].amount = self._sites[key].amount.plus(amount)
            recorded[state] = recorded[state].plus(amount)
        for state in Reachability:
            stated = total(one for kind, one in report.summary.items() if _STATES[kind] is state)
            amount = max(stated, recorded[state])  # More is recorded where a summary was cut off.
            self.totals[state] = self.totals[state].plus(amount)
            if state is Reachability.LOST:
                self.unrecorded_bytes += amount.bytes - recorded[state].bytes
                self._cuda_bytes += amount.bytes * (report.tool is Tool.CUDA)
        self.reports += 1
        self.restated_reports += report.restated
        self.mixed_reports += report.is_mixed
        self.without_summary += not (report.summary or report.checked)
        if report.tool not in self.tools:
            self.tools.append(report.tool)

    def compare_with(self, baseline: "LeakTotals") -> None:
        """Match stacks exactly; failing that by function, since a rebuild moves lines about."""
        self.baseline = baseline
        moved = defaultdict(list)
        for key, site in baseline._sites.items():
            if key not in self._sites:
                moved[_loose_identity(site)].append(site)
        for candidates in moved.values():
            candidates.reverse()
        for key, site in self._sites.items():
            before = baseline._sites.get(key)
            if before is None and (candidates := moved[_loose_identity(site)]):
                before = candidates.pop()
            site.baseline = before.amount if before else Amount()

    @property
    def sites(self) -> list[LeakSite]:
        return sorted(
            self._sites.values(), key=lambda s: (-max(s.growth_bytes, 0), -s.amount.bytes)
        )

    @property
    def gpu_bytes(self) -> int:
        """The part of what is lost that lies on a GPU."""
        of_cuda = (site for site in self._sites.values() if site.tool is Tool.CUDA)
        return self._cuda_bytes - sum(
            site.amount.bytes for site in of_cuda if not site.is_gpu_memory
        )

    def libraries(self, *states: Reachability) -> list[Library]:
        """Worst first: by growth where there is a baseline, then by size."""
        sites = defaultdict(list)
        for site in self.sites:
            if site.state in states:
                sites[site.owner.library].append(site)
        return sorted(
            (Library(*item) for item in sites.items()),
            key=lambda one: (-one.growth_bytes, -sum(site.amount.bytes for site in one.sites)),
        )

    @property
    def growth_bytes(self) -> int:
        """How much more is lost than in the baseline. A stack that shrank offsets nothing."""
        assert self.baseline
        overall = (
            self.totals[Reachability.LOST].bytes - self.baseline.totals[Reachability.LOST].bytes
        )
        if self.unrecorded_bytes or self.baseline.unrecorded_bytes:
            return max(overall, 0)
        return sum(library.growth_bytes for library in self.libraries(Reachability.LOST))

    @property
    def found_a_leak(self) -> bool:
        return bool(self.growth_bytes if self.baseline else any(self.totals[Reachability.LOST]))


def _counted_once(records: list[Record]) -> Iterator[tuple[Record, Amount]]:
    """Valgrind gives indirect losses within a direct record, as records of their own, or both.

    Their own records say who allocated them, so those count wherever all of them are there.
    """
    within = sum(record.indirect_bytes for record in records)
    apart = sum(record.amount.bytes for record in records if record.kind is Kind.INDIRECT)
    for record in records:
        if apart >= within:
            yield record, record.amount
        elif record.kind is not Kind.INDIRECT:
            yield record, record.amount.plus(Amount(record.indirect_bytes))


@lru_cache(maxsize=2**16)
def _identity(frame: LogFrame) -> Hashable:
    """Loading a library elsewhere moves its code by whole pages."""
    if frame.line or frame.offset is not None:
        return frame._replace(address=0)
    return frame._replace(address=frame.address & _PAGE_MASK if frame.library else 0)


def _loose_identity(site: LeakSite) -> Hashable:
    return site.state, tuple(frame.function or frame.library for frame in site.frames)
