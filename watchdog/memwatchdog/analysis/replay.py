"""Recorded samples through the daemon's own monitor."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from memwatchdog.analysis.monitor import Monitor
from memwatchdog.model.rules import DetectRules
from memwatchdog.model.sample import Sample
from memwatchdog.model.verdict import Alert, AlertKind, Assessment, ChangePoint, Limit


@dataclass(frozen=True, slots=True)
class Replayed:
    name: str
    samples: int
    start: float
    end: float
    assessment: Assessment
    alerts: tuple[Alert, ...]
    change_points: tuple[ChangePoint, ...]
    judged: bool
    """Whether there was enough data for a leak to have been found."""

    def cleared(self, leak: Alert) -> Alert | None:
        """Return the alert that ended this one."""
        later = (alert for alert in self.alerts if alert.at > leak.at)
        ends = (alert for alert in later if alert.kind is AlertKind.CLEARED)
        return next((end for end in ends if end.trend.signal is leak.trend.signal), None)


class _SeriesReplay:
    __slots__ = ("alerts", "end", "monitor", "samples", "start")

    def __init__(self, rules: DetectRules, limits: Sequence[Limit], start: float) -> None:
        self.monitor = Monitor(rules)
        self.monitor.set_limits(limits)
        self.alerts: list[Alert] = []
        self.samples, self.start, self.end = 0, start, start

    def result(self, name: str) -> Replayed:
        monitor = self.monitor
        findings = monitor.assessment, tuple(self.alerts), monitor.change_points()
        return Replayed(
            name, self.samples, self.start, self.end, *findings, monitor.has_seen_enough
        )


def replay(
    rows: Iterable[tuple[str, Sample]], rules: DetectRules, limits: Sequence[Limit] = ()
) -> list[Replayed]:
    """Return a result for each name among the rows, in order of first appearance."""
    runs: dict[str, _SeriesReplay] = {}
    for name, sample in rows:
        run = runs.get(name) or runs.setdefault(name, _SeriesReplay(rules, limits, sample.time))
        run.samples += 1
        if sample.time > run.end:
            run.end = sample.time
        if alerts := run.monitor.observe(sample):
            run.alerts += alerts
    return [run.result(name) for name, run in runs.items()]
