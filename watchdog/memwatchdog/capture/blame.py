"""Finds out what keeps a process's memory: through its runtime, or by tracing its allocators."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from memwatchdog.capture.calls import with_calls_in_summary
from memwatchdog.capture.gpu import trace_gpu
from memwatchdog.capture.tracing import AllocationTracer
from memwatchdog.evidence.debuginfo.lines import add_lines
from memwatchdog.evidence.elf.module import Modules
from memwatchdog.evidence.job import Progress
from memwatchdog.evidence.memory import Memory
from memwatchdog.evidence.runtimes import find_runtime
from memwatchdog.evidence.runtimes.base import Inquiry
from memwatchdog.evidence.trace.events import Event
from memwatchdog.model.blame import Blame, Hints, Method
from memwatchdog.model.process import ProcessKey
from memwatchdog.probe.procfs import ProcFS

_LEAST_HOST_SHARE = 0.25
"""Of the duration, however long the GPU's driver was traced."""


def blame(
    procfs: ProcFS,
    key: ProcessKey,
    duration_s: float,
    progress: Progress,
    best: Method = Method.BREAKPOINTS,
    hints: Hints | None = None,
    tap: Callable[[Event], None] | None = None,
    *,
    attach: bool = False,
    symbols: Sequence[Path] = (),
) -> Blame:
    """Look for at most `duration_s`, and less once the growth is explained.

    `tap` gets every event of the tracer, which is how recordings are made. `symbols` are folders
    to search for debug information, besides the usual ones.
    """
    started = time.monotonic()
    procfs.require(key)
    modules = Modules(procfs, Memory(key.pid))
    inquiry = Inquiry(procfs, key, modules, duration_s, progress, best, hints or Hints(), attach)
    runtime = find_runtime(inquiry)
    gpu = trace_gpu(inquiry, runtime)
    if not (found := gpu.sole_leak if gpu else None):
        if gpu:
            left_s = max(started + duration_s - time.monotonic(), _LEAST_HOST_SHARE * duration_s)
            inquiry = replace(inquiry, duration_s=left_s)
        native = AllocationTracer(inquiry, tap)
        found = runtime.blame(inquiry, native) if runtime else native.trace(inquiry.duration_s)
        found = gpu.beside(found, inquiry.hints) if gpu else found
    found = replace(found, runtime=runtime.version if runtime else None)
    found = replace(found, duration_seconds=time.monotonic() - started)
    progress("Looking up source lines", 1.0)
    return with_calls_in_summary(add_lines(found, modules, symbols))
