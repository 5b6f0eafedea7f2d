"""Runs a detector over labelled series and sums up how it did."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from statistics import linear_regression, median
from typing import NamedTuple

from benchmarks.detection.cases import Case
from memwatchdog.analysis.monitor import Monitor
from memwatchdog.model.rules import DetectRules
from memwatchdog.model.sample import Sample, Signal
from memwatchdog.model.units import HOUR, MIB, MINUTE
from memwatchdog.model.verdict import AlertKind


class Outcome(NamedTuple):
    alerts: list[float]
    rate: float
    """At the end of the series."""


Detector = Callable[[Sequence[Sample]], Outcome]


def memwatchdog(samples: Iterable[Sample]) -> Outcome:
    monitor = Monitor(DetectRules())
    alerts = [alert for sample in samples for alert in monitor.observe(sample)]
    times = [alert.at for alert in alerts if alert.kind is AlertKind.LEAK]
    return Outcome(times, monitor.assessment.trends[Signal.MEMORY].slope or 0.0)


def deriv(samples: Sequence[Sample]) -> Outcome:
    """`deriv(rss[10m]) > 1 MiB an hour`, `for: 15m`, evaluated every minute."""
    times, sizes = (
        [s.time for s in samples],
        [float(s.rss_bytes or s.anon_bytes or 0) for s in samples],
    )
    alerts, held, slope = [], 0, 0.0
    for minute in range(1, round(times[-1] / MINUTE) + 1):
        window = slice(*(bisect_left(times, end * MINUTE) for end in (minute - 10, minute)))
        slope = linear_regression(times[window], sizes[window]).slope
        held = held + 1 if slope > MIB / HOUR else 0
        if held == 16:
            alerts.append(minute * MINUTE)
    return Outcome(alerts, slope)


class Score:
    """A leak that alerts before its onset is both missed and a false alarm."""

    def __init__(self, detector: Detector, cases: Iterable[Case], interval: int) -> None:
        self.delays: dict[str, float] = {}
        self.rate_errors: dict[str, float] = {}
        self.missed: list[str] = []
        self.false_alarms: list[str] = []
        self.early: list[str] = []
        self.repeated: list[str] = []
        for case in cases:
            self._add(case, detector(case.samples[::interval]))

    def _add(self, case: Case, outcome: Outcome) -> None:
        if case.onset is None:
            self.false_alarms += [case.name] * bool(outcome.alerts)
        elif not outcome.alerts:
            self.missed.append(case.name)
        elif outcome.alerts[0] < case.onset:
            self.early.append(case.name)
        else:
            self.delays[case.name] = outcome.alerts[0] - case.onset
            self.repeated += [case.name] * (len(outcome.alerts) > 1)
            if case.rate:
                self.rate_errors[case.name] = abs(outcome.rate / case.rate - 1)

    @property
    def f1(self) -> float:
        wrong = len(self.missed) + len(self.false_alarms) + 2 * len(self.early)
        return 2 * len(self.delays) / (2 * len(self.delays) + wrong)

    @property
    def median_delay(self) -> float:
        return median(self.delays.values())
