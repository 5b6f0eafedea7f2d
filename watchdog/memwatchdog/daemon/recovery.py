"""Rebuilds, from the history, what an earlier daemon knew of processes that still run."""

import math
from contextlib import suppress
from typing import NamedTuple

from memwatchdog.analysis.baselines import Reading
from memwatchdog.analysis.monitor import Monitor
from memwatchdog.model.rules import DetectRules
from memwatchdog.model.sample import Signal
from memwatchdog.model.verdict import Alert, AlertKind
from memwatchdog.store.history import HistoryReader, Life


class Recovered(NamedTuple):
    life: Life
    monitor: Monitor
    readings: list[Reading]
    alerts: tuple[Alert, ...]
    """Each signal's last since the snapshot: the earlier daemon may have died before acting."""


def recover(reader: HistoryReader, life: Life, rules: DetectRules) -> Recovered:
    """Replay the samples since the last snapshot or, where that cannot be read, all of them."""
    monitor, after = Monitor(rules), -math.inf
    if snapshot := reader.snapshot(life.key):
        with suppress(ValueError):
            monitor, after = Monitor.restore(rules, snapshot[1]), snapshot[0]
    last: dict[Signal, Alert] = {}
    for sample in reader.samples(life.key, after=after):
        for alert in monitor.observe(sample):
            if alert.kind is not AlertKind.LIMIT_NEAR:
                last[alert.trend.signal] = alert
    readings = [Reading(*stored) for stored in reader.smaps(life.key)]
    return Recovered(life, monitor, readings, tuple(last.values()))
