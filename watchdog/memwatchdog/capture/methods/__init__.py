"""One module for each row of `CaptureMethod`, imported only when that method is used."""

import importlib
from typing import Protocol, cast

from memwatchdog.evidence.job import Estimate, Evidence, Job, Permission
from memwatchdog.model.rules import CaptureMethod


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


def capture(method: CaptureMethod, job: Job) -> Evidence:
    """Take the evidence, if that is permitted and fits the job's limits."""
    module = load(method)
    module.check(job)
    job.admit(module.estimate(job))
    return module.take(job)
