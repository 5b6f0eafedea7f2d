"""Every per-process metric: its name, its meaning, and how it is read from a status."""

import heapq
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import NamedTuple

from memwatchdog.model.signals import SLOW_SIGNALS, Signal
from memwatchdog.model.status import ProcessStatus
from memwatchdog.model.verdict import Verdict

TOP_LIBRARIES = 5
Rows = Iterable[tuple[str, float | None]]
"""The value of the family's own label, and the series' value. With None there is no series."""


class MetricFamily(NamedTuple):
    name: str
    label: str
    help: str
    rows: Callable[[ProcessStatus], Rows]


class Group(NamedTuple):
    """Families that change together: while `source` is equal, their text can be reused."""

    source: Callable[[ProcessStatus], object]
    families: tuple[MetricFamily, ...]


def _resident(status: ProcessStatus) -> Rows:
    sample = status.sample
    return ("anon", sample.anon_bytes), ("file", sample.file_bytes), ("shmem", sample.shmem_bytes)


def _regions(status: ProcessStatus) -> Rows:
    regions = status.layout.regions.items() if status.layout else ()
    return [(region.value, usage.rss_bytes) for region, usage in regions]


def _libraries(status: ProcessStatus) -> Rows:
    libraries = status.layout.libraries.items() if status.layout else ()
    sizes = ((name, usage.rss_bytes) for name, usage in libraries)
    return heapq.nlargest(TOP_LIBRARIES, sizes, key=lambda row: row[1])


def _region_growth(status: ProcessStatus) -> Rows:
    growth = status.growth
    if not (status.layout and growth and growth.seconds > 0):
        return ()
    return [(r.value, growth.regions.get(r, 0) / growth.seconds) for r in status.layout.regions]


def _memory_slope(status: ProcessStatus) -> Rows:
    trend = status.assessment.trends.get(Signal.MEMORY)
    return [("", trend.slope if trend else None)]


def _other_slopes(status: ProcessStatus) -> Rows:
    return [
        (signal.value, trend.slope)
        for signal, trend in status.assessment.trends.items()
        if signal is not Signal.MEMORY and trend.onset is not None
    ]


def _leaking(status: ProcessStatus) -> Rows:
    trends = status.assessment.trends.items()
    return [(signal.value, int(trend.verdict is Verdict.LEAKING)) for signal, trend in trends]


def _time_to_limit(status: ProcessStatus) -> Rows:
    return [(signal.value, one.seconds) for signal, one in status.assessment.forecasts.items()]


def _blamed(status: ProcessStatus) -> Rows:
    blamed = status.explanation.blamed[:TOP_LIBRARIES]
    return {one.library: one.bytes_per_second for one in blamed}.items()


def _single(name: str, text: str, read: Callable[[ProcessStatus], float | None]) -> MetricFamily:
    return MetricFamily(name, "", text, lambda status: (("", read(status)),))


def _of_signal(signal: Signal) -> MetricFamily:
    return _single(signal.column, signal.metric_help, lambda status: status.values.get(signal))


_counters = attrgetter(
    *(f"sample.{kind}_bytes" for kind in ("anon", "file", "shmem", "swap", "virtual", "retained"))
)
_COUNTERS = (
    MetricFamily("resident_bytes", "kind", "Resident memory.", _resident),
    _single("swap_bytes", "Anonymous memory in swap.", lambda s: s.sample.swap_bytes),
    _single("virtual_bytes", "Size of the address space.", lambda s: s.sample.virtual_bytes),
    _single(Signal.MEMORY.column, Signal.MEMORY.metric_help, lambda s: s.sample.judged_bytes),
)
_SLOW = (
    *map(_of_signal, SLOW_SIGNALS),
    _single(
        "limit_bytes",
        "The nearest memory limit.",
        lambda s: s.limit.capacity if s.limit else None,
    ),
)
_LAYOUT = (
    _single(
        "proportional_bytes",
        "Proportional set size.",
        lambda s: s.layout.pss_bytes if s.layout else None,
    ),
    MetricFamily("region_bytes", "region", "Resident memory by region.", _regions),
    MetricFamily(
        "library_bytes", "library", "Resident memory of the largest libraries.", _libraries
    ),
    MetricFamily(
        "region_growth_bytes_per_second",
        "region",
        "Growth by region since the onset or, with none, since watching began.",
        _region_growth,
    ),
)
_VERDICT = (
    MetricFamily(
        "growth_bytes_per_second", "", "Growth of the floor of memory use.", _memory_slope
    ),
    MetricFamily(
        "signal_growth_per_second", "signal", "Growth of other rising signals.", _other_slopes
    ),
    MetricFamily("leaking", "signal", "1 while the signal leaks.", _leaking),
    MetricFamily(
        "time_to_limit_seconds", "signal", "Time until peaks meet a limit.", _time_to_limit
    ),
    _single(
        "near_limit", "1 while a limit is about to be met.", lambda s: int(s.assessment.near_limit)
    ),
    MetricFamily("blamed_bytes_per_second", "library", "Growth traced to a library.", _blamed),
)

GROUPS = (
    Group(_counters, _COUNTERS),
    Group(lambda s: (s.values, s.limit and s.limit.capacity), _SLOW),
    Group(lambda s: (s.layout, s.growth), _LAYOUT),
    Group(lambda s: (s.assessment, s.explanation), _VERDICT),
)
FAMILIES = tuple(family for group in GROUPS for family in group.families)
