"""Language runtimes, one folder each. They keep their objects where malloc's callers say little."""

from memwatchdog.evidence.runtimes.base import Inquiry, Runtime

RUNTIMES: tuple[type[Runtime], ...] = ()
"""The first that is found in a process is taken to be its runtime."""


def find_runtime(inquiry: Inquiry) -> Runtime | None:
    return next(filter(None, (runtime.find(inquiry) for runtime in RUNTIMES)), None)
