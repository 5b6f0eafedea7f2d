"""Finds the slowest leak that a run could have shown, by adding leaks to what it recorded."""

from collections.abc import Sequence

from memwatchdog.analysis.monitor import Monitor
from memwatchdog.model.rules import DetectRules
from memwatchdog.model.sample import Sample
from memwatchdog.model.units import KIB, TIB
from memwatchdog.model.verdict import Verdict

_LEAST_BYTES, _MOST_BYTES = 4 * KIB, TIB
"""Added over the whole run: from one page to more than any machine has."""
_PRECISION = 1.1


def smallest_visible_leak(samples: Sequence[Sample], rules: DetectRules) -> float | None:
    """Return bytes a second, or None if the run is too short to show any leak."""
    start, seconds = samples[0].time, samples[-1].time - samples[0].time

    def is_seen(added_bytes: float) -> bool:
        monitor = Monitor(rules)
        for sample in samples:
            added = round(added_bytes * (sample.time - start) / seconds)
            monitor.observe(Sample(sample.time, anon_bytes=(sample.judged_bytes or 0) + added))
        return monitor.assessment.verdict is Verdict.LEAKING

    unseen, seen = float(_LEAST_BYTES), float(_MOST_BYTES)
    if not seconds or not is_seen(seen):
        return None
    while seen > _PRECISION * unseen:
        middle = (unseen * seen) ** 0.5
        unseen, seen = (unseen, middle) if is_seen(middle) else (middle, seen)
    return seen / seconds
