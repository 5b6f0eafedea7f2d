"""GPU memory, against the memory of each device that the process uses."""

from memwatchdog.probe.inspection import Inspection
from memwatchdog.probe.signals import Measurement


def read(look: Inspection) -> Measurement:
    gpu = look.host.gpu
    if gpu is None or (used := gpu.used_bytes(look.pid)) is None:
        return Measurement()
    return Measurement(used, gpu.limits(look.pid))
