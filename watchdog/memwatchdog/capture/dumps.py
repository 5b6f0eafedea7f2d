"""The methods that `dump` offers, by name."""

from collections.abc import Callable
from typing import NamedTuple

from memwatchdog.evidence.dump import core, gcore, heap
from memwatchdog.evidence.dump.job import Dump, Estimate, Job
from memwatchdog.model.rules import CaptureMethod
from memwatchdog.model.units import KIB

_CENSUS_BYTES = 16 * KIB


class Dumper(NamedTuple):
    estimate: Callable[[Job], Estimate]
    """A dry run: it neither stops the process nor writes anything."""
    take: Callable[[Job], Dump]


def _estimate_census(job: Job) -> Estimate:
    from memwatchdog.evidence.memory import Memory

    job.procfs.require(job.key)
    if first := next(job.procfs.maps(job.pid), None):
        Memory(job.pid).read(first.start, 1)
    return Estimate(_CENSUS_BYTES, 0.0)


def _take_census(job: Job) -> Dump:
    from memwatchdog.capture.census import take_census

    census = take_census(job.procfs, job.key, job.folder, lambda stage: job.progress(stage, None))
    assert census.file
    return Dump((census.file,), 0.0, census.summary, census)


DUMPERS = {
    CaptureMethod.HEAP: Dumper(_estimate_census, _take_census),
    CaptureMethod.CORE: Dumper(core.estimate, core.take),
    CaptureMethod.GCORE: Dumper(gcore.estimate, gcore.take),
    CaptureMethod.GDB: Dumper(heap.estimate, heap.take),
}
