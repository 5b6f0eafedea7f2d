"""One module for each row of `CaptureMethod`, imported only when that method is used."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol, cast

from memwatchdog.capture.guard import DeathWatch, within_memory
from memwatchdog.evidence.dump.seccomp import require_survives_pause
from memwatchdog.evidence.job import Estimate, Evidence, Job, Permission
from memwatchdog.model.errors import CannotDo
from memwatchdog.model.rules import CaptureMethod
from memwatchdog.model.units import MIB
from memwatchdog.probe.headroom import Footprint

_PLANNING = Footprint(own_bytes=MIB)
"""Enough to have our own limits watched while an estimate lists the process's mappings."""


class MethodModule(Protocol):
    """What each module in this folder defines. Only `take` may stop the process or write."""

    def check(self, job: Job) -> Permission:
        """Raise CannotDo if the method is not permitted here, or a tool is missing."""

    def estimate(self, job: Job) -> Estimate:
        """Return what the capture would cost."""

    def take(self, job: Job) -> Evidence:
        """Write the evidence into the job's folder."""


def load(method: CaptureMethod) -> MethodModule:
    return cast(MethodModule, importlib.import_module(f"{__name__}.{method.name.lower()}"))


def dry_run(method: CaptureMethod, job: Job) -> tuple[Permission, Estimate]:
    module = load(method)
    with within_memory(job, _PLANNING):
        return module.check(job), module.estimate(job)


@contextmanager
def admitted(method: CaptureMethod, job: Job) -> Iterator[DeathWatch]:
    """Run the block as a capture by `method`: only if it fits, and only for as long as it does."""
    job.procfs.require(job.key)
    death_watch, pauses = DeathWatch(job), False
    try:
        permission, estimate = dry_run(method, job)
        job.admit(estimate)
        if permission.warning:
            job.warn(permission.warning)
        if pauses := estimate.pause_seconds > 0:
            require_survives_pause(job)
        with within_memory(job, job.footprint(estimate)):
            yield death_watch
    except CannotDo as error:
        raise death_watch.explain(error, was_paused=pauses) from None


def capture(method: CaptureMethod, job: Job) -> Evidence:
    """Take the evidence. It is kept, with a word on the death, if the process died meanwhile."""
    with admitted(method, job) as death_watch:
        evidence = load(method).take(job)
    return evidence._replace(death=death_watch.death(was_paused=evidence.pause_seconds > 0))
