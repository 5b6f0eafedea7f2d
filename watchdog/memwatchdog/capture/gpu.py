"""Finds out who keeps GPU memory, where a process has loaded a driver."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from memwatchdog.capture.calls import with_calls
from memwatchdog.capture.progress import Pacer
from memwatchdog.evidence.elf.code import Code, this_machine
from memwatchdog.evidence.gpu.drivers import DriverApi, find_driver_apis
from memwatchdog.evidence.gpu.inference import Keeper, find_keepers, is_settled
from memwatchdog.evidence.gpu.recorder import DriverRecorder
from memwatchdog.evidence.gpu.tracer import DriverTracer
from memwatchdog.evidence.runtimes.base import FrameNamer, Inquiry, Runtime
from memwatchdog.evidence.trace import Access, available_method
from memwatchdog.evidence.trace.budget import Budget
from memwatchdog.evidence.trace.counting import CallCounter
from memwatchdog.evidence.trace.inference.calls import KeepingSite
from memwatchdog.evidence.trace.inference.growth import MeasuredGrowth
from memwatchdog.evidence.trace.inference.profile import Profile
from memwatchdog.evidence.trace.meter import Meter
from memwatchdog.evidence.trace.probes import ProbeSet
from memwatchdog.evidence.trace.recorder import FrameHook
from memwatchdog.evidence.trace.threads import Threads
from memwatchdog.model.blame import Blame, Culprit, Finding, Hints, Method, Stack
from memwatchdog.model.units import format_duration, format_rate

_TIME_SHARE = 0.6
"""Of the run. The breakpoints are then needed for the host's memory."""
_SILENCE_SHARE = 0.25
"""A driver that is not asked for memory in this share of the run is left alone."""
_SHORTEST_SILENCE_S, _SHORTEST_RUN_S = 3.0, 8.0
"""Where the host's memory grows, we turn to it this soon if the driver is idle, or is balanced."""
_USUAL_SHARE = 0.6
_MUCH_FASTER = 2.0
_OTHER_WAYS = (
    "Try a longer --duration. Contexts, modules, graphs and arrays also hold GPU memory and are "
    "not traced: run the program once under `compute-sanitizer --leak-check full`, and give the "
    "log to `memwatchdog triage`."
)
_CACHING_ALLOCATORS = {
    "libc10_cuda.so": "PyTorch",
    "libtensorflow_framework.so": "TensorFlow",
    "librmm.so": "RMM",
}


class GpuFindings(NamedTuple):
    leak: Blame | None = None
    notes: tuple[str, ...] = ()
    host_bytes_per_second: float = 0.0
    """How fast the host's memory grew meanwhile."""

    @property
    def sole_leak(self) -> Blame | None:
        """The leak, unless the host has another. Some drivers keep their buffers in its memory."""
        if self.leak and self.host_bytes_per_second <= _MUCH_FASTER * _rate_of(self.leak):
            return replace(self.leak, notes=self.notes)
        return None

    def beside(self, host: Blame, hints: Hints) -> Blame:
        """Return what was found in the host's memory, with these findings added."""
        notes = (*self.notes, *host.notes)
        if leak := self.leak:
            first = leak if hints.is_gpu or host.finding is not Finding.LEAK else host
            second = host if first is leak else leak
            culprits = (*first.culprits, *second.culprits)
            return replace(first, culprits=culprits, objects=host.objects, notes=notes)
        if hints.is_gpu and host.finding is not Finding.LEAK:
            return replace(
                host,
                finding=Finding.INCONCLUSIVE,
                summary="GPU memory grows, but nobody was shown to keep it",
                remedy=_OTHER_WAYS,
                notes=notes,
            )
        return replace(host, notes=notes)


def _rate_of(leak: Blame) -> float:
    return leak.growth_bytes_per_second or 0.0


def trace_gpu(inquiry: Inquiry, runtime: Runtime | None) -> GpuFindings | None:
    """Return None where no driver is loaded."""
    if not (apis := find_driver_apis(inquiry.modules)):
        return None
    access = available_method(inquiry.key.pid, best=inquiry.best)
    if access.method is Method.CENSUS:
        return GpuFindings(notes=(f"GPU memory was not traced. {access.better}",))
    with runtime.frame_namer(inquiry) if runtime else nullcontext(FrameNamer()) as namer:
        found = _trace(inquiry, access, apis, namer.hook)
        return found._replace(leak=found.leak and namer.with_source(found.leak))


def _trace(
    inquiry: Inquiry, access: Access, apis: list[DriverApi], hook: FrameHook | None
) -> GpuFindings:
    pid, machine = inquiry.key.pid, this_machine()
    assert machine
    code, budget = Code(inquiry.modules, machine), Budget(access.hit_seconds, time.monotonic())
    recorders = [DriverRecorder(code, api, hook) for api in apis]
    threads, host = Threads(inquiry.procfs, pid), Profile()
    pacer = Pacer(inquiry, inquiry.duration_s, "Tracing the GPU's driver")
    with closing(ProbeSet(inquiry.procfs, pid, machine, access, budget)) as probes:
        tracer = DriverTracer(probes, budget, threads, recorders, pacer.check)
        seconds = _follow(inquiry, tracer, host)
        found = {recorder: find_keepers(recorder.ledger) for recorder in tracer.in_use}
        queues = [one for each in found.values() for one in each.queues]
        groups = _by_library({recorder: each.keepers for recorder, each in found.items()})
        notes = (*_caching_notes(inquiry), *map(_queue_note, queues[:1]))
        host_rate = MeasuredGrowth(host).resident.rate
        if not groups:
            return GpuFindings(None, (_nothing_kept(tracer, seconds), *notes), host_rate)
        leak = _leak(pid, access.method, groups, recorders)
        recorder, keepers = groups[0]
        counter = CallCounter(
            inquiry.modules,
            probes,
            budget,
            threads,
            probes.inheritance(threads),
            recorder.stacks.stack_bytes,
            partial(recorder.stacks.site_of, recorder.api),
            pacer.check,
        )
        sites = list(_keeping_sites(keepers, leak.culprits[0].function))
        leak = with_calls(leak, counter, sites, recorder.threads, pacer.deadline)
    return GpuFindings(leak, notes, host_rate)


def _follow(inquiry: Inquiry, tracer: DriverTracer, host: Profile) -> float:
    """Trace until there is nothing more to learn, and return how long that took."""
    meter = Meter(inquiry.procfs, inquiry.key, None, inquiry.duration_s, host.add)
    started, hints, seconds = time.monotonic(), inquiry.hints, 0.0
    longest_s = _TIME_SHARE * inquiry.duration_s
    for _ in tracer.run(started + longest_s):
        meter.read_counters()
        growth, seconds = MeasuredGrowth(host), time.monotonic() - started
        host_grows = bool(hints.bytes_per_second) or growth.has_grown(growth.resident)
        if tracer.in_use:
            is_balanced = all(is_settled(recorder.ledger) for recorder in tracer.in_use)
            is_done = host_grows and is_balanced and seconds > _SHORTEST_RUN_S
        else:
            is_done = seconds > (
                _SHORTEST_SILENCE_S if host_grows else _SILENCE_SHARE * inquiry.duration_s
            )
        if seconds > longest_s or (is_done and not hints.is_gpu):
            break
    tracer.stop()
    return seconds


_Group = tuple[DriverRecorder, list[Keeper]]


def _by_library(keepers: dict[DriverRecorder, list[Keeper]]) -> list[_Group]:
    """Worst first. What a caching allocator takes from the driver, it holds for others."""
    groups: defaultdict[tuple[DriverRecorder, str], list[Keeper]] = defaultdict(list)
    for recorder, found in keepers.items():
        for one in sorted(found, key=lambda one: -one.bytes_per_second):
            if one.bytes_per_second and not _cache_of(one.site.call.library):
                groups[recorder, one.site.call.library].append(one)
    return sorted(((key[0], own) for key, own in groups.items()), key=lambda pair: -_rate(pair[1]))


def _rate(keepers: list[Keeper]) -> float:
    return sum(one.bytes_per_second for one in keepers)


def _leak(pid: int, method: Method, groups: list[_Group], recorders: list[DriverRecorder]) -> Blame:
    whole = sum(_rate(keepers) for _, keepers in groups)
    culprits = tuple(_culprit(recorder, keepers, whole) for recorder, keepers in groups)
    first, sites = culprits[0], [s for each in recorders for s in each.ledger.sites.values()]
    return Blame(
        pid,
        method,
        Finding.LEAK,
        first.summary,
        culprits,
        remedy=(
            f"Check that what {first.function or first.library} gets from "
            f"{first.stacks[0].allocator} is released, by the library or by its caller."
        ),
        growth_bytes_per_second=whole,
        allocators=tuple(each.api.name for each in recorders if each.ledger.sites),
        sampled_allocations=sum(site.calls.total() for site in sites),
    )


def _culprit(recorder: DriverRecorder, keepers: list[Keeper], whole: float) -> Culprit:
    stacks = tuple(
        Stack(
            call.frames,
            round(one.block_bytes * len(one.blocks)),
            len(one.blocks),
            one.bytes_per_second,
            call.function,
            call.allocator,
        )
        for one in keepers
        for call in [one.site.call]
    )
    sizes = sum((one.site.sizes for one in keepers), Counter[int]())
    size, count = sizes.most_common(1)[0]
    return Culprit(
        keepers[0].site.call.library,
        _rate(keepers),
        _rate(keepers) / whole,
        stacks,
        stacks[0].frames[0].build_id,
        size if count > _USUAL_SHARE * sizes.total() else None,
        memory=recorder.api.family.memory,
    )


def _keeping_sites(keepers: list[Keeper], function: str | None) -> Iterator[KeepingSite]:
    for one in keepers:
        if (call := one.site.call).function == function:
            rate, size = one.blocks_per_second, one.block_bytes
            yield KeepingSite(one.site.number, call.caller, rate, size, one.kept_share)


def _cache_of(library: str) -> str | None:
    return next(
        (name for file, name in _CACHING_ALLOCATORS.items() if library.startswith(file)), None
    )


def _caching_notes(inquiry: Inquiry) -> Iterator[str]:
    for name in sorted({name for module in inquiry.modules if (name := _cache_of(module.name))}):
        yield (
            f"{name} has a caching allocator, so the driver does not see single tensors. "
            "They are looked for among the program's objects."
        )


def _queue_note(queue: Keeper) -> str:
    return (
        f"{queue.site.call.library} holds {format_rate(queue.bytes_per_second)} from "
        f"{queue.site.call.allocator} for longer than this run, but as many older blocks are "
        "released. A longer --duration would tell whether they are its own."
    )


def _nothing_kept(tracer: DriverTracer, seconds: float) -> str:
    if not tracer.in_use:
        return f"No GPU memory was allocated in {format_duration(seconds)}."
    longest_s = max(
        (s.end - s.start for each in tracer.in_use for s in each.ledger.stretches), default=0
    )
    if tracer.breaks and longest_s < seconds / 2:
        return (
            "GPU memory is released too often to be followed without slowing the process. "
            "Run this again under a lighter load."
        )
    return f"No GPU memory was seen to be kept in {format_duration(seconds)}."
