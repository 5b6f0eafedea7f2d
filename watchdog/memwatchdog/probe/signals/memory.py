"""Memory's limits. Its value comes from the counters, on every tick."""

from memwatchdog.probe.inspection import Inspection
from memwatchdog.probe.signals import Measurement


def read(look: Inspection) -> Measurement:
    return Measurement(limits=look.memory_limits)
