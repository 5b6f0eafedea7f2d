"""Finds out which library keeps a process's memory, by the best method that is allowed."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from memwatchdog.capture import conclusions
from memwatchdog.evidence.allocators.glibc.census import Survey, survey
from memwatchdog.evidence.allocators.glibc.walk import Heap
from memwatchdog.evidence.elf.code import Code, this_machine
from memwatchdog.evidence.elf.module import Modules
from memwatchdog.evidence.memory import Memory
from memwatchdog.evidence.trace import Access, available_method
from memwatchdog.evidence.trace.culprits import Kept, find_kept, name_culprits
from memwatchdog.evidence.trace.growth import Growth
from memwatchdog.evidence.trace.rig import Rig
from memwatchdog.evidence.trace.tracer import TooBusy, Tracer
from memwatchdog.model.blame import Blame, Finding, Method
from memwatchdog.model.errors import CannotDo, ProcessGone
from memwatchdog.model.process import ProcessKey
from memwatchdog.probe.procfs import ProcFS

Progress = Callable[[str, float | None], None]

_SCOUT_S = 1.5
_SPAN_S, _MIN_SPAN_S = 18.0, 8.0
_SPAN_SHARE = 0.4
_EXPLAINED = 0.6
_CHECK_S = 0.2
_FEW_REFUSALS = 5
_OVERTIME_S = 2.0


def blame(
    procfs: ProcFS,
    key: ProcessKey,
    duration_s: float,
    progress: Progress,
    best: Method = Method.BREAKPOINTS,
) -> Blame:
    """Trace for at most `duration_s`, and less once the growth is explained."""
    procfs.require(key)
    access = available_method(key.pid, best=best)
    run = _Run(procfs, key, duration_s, progress)
    found = run.by_census(access.better) if access.method is Method.CENSUS else run.trace(access)
    return replace(found, duration_seconds=time.monotonic() - run.started)


class _Run:
    def __init__(self, procfs: ProcFS, key: ProcessKey, duration_s: float, show: Progress) -> None:
        self.procfs, self.key, self.duration_s, self.show = procfs, key, duration_s, show
        self.started = self._checked_at = time.monotonic()
        self.deadline = self.started + duration_s
        self.stage = "Looking at the process"
        self._program = procfs.stat(key.pid)
        self.modules = Modules(procfs, Memory(key.pid))
        self.growth = Growth(procfs, key.pid, Heap.find(procfs, self.modules), duration_s)

    def check(self) -> None:
        if (now := time.monotonic()) > self._checked_at + _CHECK_S:
            self._checked_at = now
            self.show(self.stage, min((now - self.started) / self.duration_s, 1.0))
            self._require_same_program()

    def _require_same_program(self) -> None:
        if not self.procfs.stat(self.key.pid).runs_same_program(self._program):
            raise ProcessGone(self.key.pid)

    def trace(self, access: Access) -> Blame:
        machine = this_machine()
        assert machine
        self._require_same_program()
        with closing(Rig(self.procfs, self.key.pid, machine, access)) as rig:
            tracer = Tracer(Code(self.modules, machine), rig, self.growth, self.check)
            if not tracer.ledgers:
                return self.by_census(conclusions.NO_ALLOCATOR)
            try:
                kept = self._follow(tracer)
            except TooBusy:
                rig.close()
                return self.by_census(f"{conclusions.TOO_BUSY} {access.better}")
            except ProcessGone:  # It may just have run out of memory: say what is known.
                found = self._conclude(access, tracer, self._kept(tracer, final=False), None)
                if found.finding is not Finding.LEAK:
                    raise
                return replace(found, notes=("The process ended while it was traced.",))
        found = self._conclude(access, tracer, kept, self._lost(kept))
        if rig.refusals > _FEW_REFUSALS and not found.culprits:
            return replace(found, notes=(*found.notes, conclusions.NO_SLOTS))
        return found

    def _follow(self, tracer: Tracer) -> list[Kept]:
        while True:
            self.stage = "Finding the allocators in use"
            tracer.scout(min(_SCOUT_S, self.duration_s / 7))
            candidates, left_s = tracer.candidates(), self.deadline - time.monotonic()
            waiting = max(sum(not tracer.visits[ledger] for ledger in candidates), 1)
            usual_s = max(_SPAN_S, _SPAN_SHARE * self.duration_s)
            span_s = max(min(left_s / waiting, usual_s), _MIN_SPAN_S)
            self.stage = f"Tracing {candidates[0].channel.name}"
            span_s = span_s if left_s - span_s >= _MIN_SPAN_S else left_s
            tracer.follow(candidates[0], span_s, self.deadline)
            final = time.monotonic() > self.deadline - 1
            kept = self._kept(tracer, final=final)
            rate = sum(one.bytes_per_second for one in kept)
            explained = rate > _EXPLAINED * (self.growth.overall() or 0)
            explained &= self.growth.follows_heap or not self.growth.heap
            if final or explained or self.growth.fragmentation(rate):
                return kept

    def _kept(self, tracer: Tracer, *, final: bool) -> list[Kept]:
        found = (find_kept(ledger, self.growth, final=final) for ledger in tracer.visits)
        return [one for kept in found for one in kept]

    def _lost(self, kept: list[Kept]) -> set[int] | None:
        addresses = [b.address for one in kept for b in one.blocks if b.chunk_bytes]
        self.stage = "Looking for pointers to the blocks"
        patience_s = min(self.duration_s / 4, self.deadline - time.monotonic())
        surveyed = self._survey(max(_OVERTIME_S, patience_s)) if addresses else None
        if not surveyed or surveyed.lost_blocks is None:
            return None
        return set(np.intersect1d(addresses, surveyed.lost_blocks).tolist())

    def _survey(self, patience_s: float) -> Survey | None:
        end = time.monotonic() + patience_s

        def pause() -> None:
            self.check()
            if time.monotonic() > end:
                raise TimeoutError

        with suppress(TimeoutError, CannotDo):
            if heap := self.growth.heap:
                heap.pause = pause
                return survey(heap, self.key)
        return None

    def _conclude(
        self, access: Access, tracer: Tracer, kept: list[Kept], lost: set[int] | None
    ) -> Blame:
        culprits = name_culprits(kept, self.growth.overall() or 0.0, lost)
        found = conclusions.conclude(self.key.pid, access.method, self.growth, culprits)
        used = [ledger for ledger in tracer.ledgers if ledger.useful]
        return replace(
            found,
            better_method=access.better,
            allocators=tuple(ledger.channel.name for ledger in used),
            sampled_allocations=sum(ledger.useful.total() for ledger in used),
        )

    def by_census(self, better: str | None) -> Blame:
        """Two counts of the heap name a library only where its blocks point into it."""
        self.stage = "Counting the heap"
        patience_s = max(_OVERTIME_S, self.duration_s / 3)
        first = self._survey(patience_s)
        end = self.deadline - (time.monotonic() - self.started)  # The second takes as long.
        while time.monotonic() < end:
            self.growth.sample(self.check)
            self.check()
            time.sleep(0.05)
        last = first and self._survey(patience_s)
        grown = last.census.since(first.census) if first and last else None
        culprits = conclusions.census_culprits(self.growth, grown)
        found = conclusions.conclude(self.key.pid, Method.CENSUS, self.growth, culprits, grown)
        return replace(found, better_method=better)
