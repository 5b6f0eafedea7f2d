"""The number of threads."""

from memwatchdog.probe.inspection import Inspection
from memwatchdog.probe.signals import Measurement


def read(look: Inspection) -> Measurement:
    return Measurement(look.stat.threads)
