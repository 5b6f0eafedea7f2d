"""What the watcher knows right now, for metrics, /status and the live view."""

from dataclasses import dataclass
from typing import NamedTuple

from memwatchdog.model.incident import BlamedLibrary
from memwatchdog.model.layout import Growth, Layout
from memwatchdog.model.mapping import Region
from memwatchdog.model.sample import Sample, Signal
from memwatchdog.model.verdict import Assessment, Forecast, Limit, Verdict

Labels = tuple[tuple[str, str], ...]


class Vitals(NamedTuple):
    """The readings that are taken less often than the counters, smaps apart."""

    threads: int | None = None
    descriptors: int | None = None
    kernel_bytes: int | None = None
    gpu_bytes: int | None = None
    limit: Limit | None = None
    """The memory limit with the least room left."""


class TargetStatus(NamedTuple):
    """One process of one target. Parts that have not changed stay the same objects."""

    target: str
    pid: int
    name: str
    labels: Labels
    samples: int
    sample: Sample
    vitals: Vitals
    assessment: Assessment
    layout: Layout | None = None
    growth: Growth | None = None
    """Since the onset of growth or, while there is none, since the first reading."""
    blamed: tuple[BlamedLibrary, ...] = ()
    incident: str | None = None

    @property
    def growing_region(self) -> Region | None:
        rising = self.assessment.verdict in (Verdict.GROWING, Verdict.LEAKING)
        return self.growth.region if rising and self.growth else None

    @property
    def soonest(self) -> Forecast | None:
        return min(self.assessment.forecasts.values(), key=lambda one: one.seconds, default=None)

    @property
    def severity(self) -> tuple[int, float, int]:
        """Larger is worse: by verdict, then by how fast memory rises, then by size."""
        memory = self.assessment.trends.get(Signal.MEMORY)
        rate = memory.slope if memory and memory.onset is not None else None
        badness = list(Verdict).index(self.assessment.verdict)
        return badness, rate or 0.0, self.sample.rss_bytes or 0


@dataclass(frozen=True, slots=True)
class Coverage:
    """How much of a target is being watched."""

    target: str
    processes: int
    unreadable: int = 0
    """Of those, how many have an smaps that may not be read."""
    left_out: int = 0
    """Further matches past the cap."""


@dataclass(frozen=True, slots=True)
class DaemonStatus:
    processes: list[TargetStatus]
    targets: list[Coverage]
    leaking_lives: dict[str, int]
    """For each target, how many of its last lives in a row ended while leaking."""
    clock_offset: float
    """Added to a sample's time, gives Unix seconds."""
