"""The methods that stop the process, by name."""

from collections.abc import Callable
from typing import NamedTuple

from memwatchdog.evidence.dump import core, gcore, heap
from memwatchdog.evidence.dump.job import Dump, Estimate, Job
from memwatchdog.model.rules import CaptureMethod


class Dumper(NamedTuple):
    estimate: Callable[[Job], Estimate]
    """A dry run: it neither stops the process nor writes anything."""
    take: Callable[[Job], Dump]


DUMPERS = {
    CaptureMethod.CORE: Dumper(core.estimate, core.take),
    CaptureMethod.GCORE: Dumper(gcore.estimate, gcore.take),
    CaptureMethod.GDB: Dumper(heap.estimate, heap.take),
}
