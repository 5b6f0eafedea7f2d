"""Counts the calls of one function, beside the allocations of the sites under it."""

import math
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memwatchdog.evidence.elf.code import Code
from memwatchdog.evidence.elf.demangle import demangle
from memwatchdog.evidence.trace.apis import Probe, Role
from memwatchdog.evidence.trace.budget import Budget, share_out
from memwatchdog.evidence.trace.inference.calls import (
    CallWindow,
    KeepingSite,
    KeptShares,
    PerCall,
    per_call,
)
from memwatchdog.evidence.trace.inference.thresholds import THRESHOLDS
from memwatchdog.evidence.trace.probes import Armed, ProbeSet
from memwatchdog.evidence.trace.samples import Hit
from memwatchdog.evidence.trace.threads import Threads
from memwatchdog.model.frames import Frame, entry_index, library_caller
from memwatchdog.model.units import MIB

_SHORTEST_S = 1.5
_ENOUGH_CALLS = 40
_ENOUGH_SITE_HITS = 100  # Where windows are cut short. Random leaks then count to within 10%.
_MAX_THREADS = 32  # Of those known to call it, and again of the others.
_MAX_SAMPLE_BYTES = 4 * MIB
_READY_CREDIT = 0.9
_TICK_S = 0.02


class Entry(NamedTuple):
    """The start of the function through which a library was reached."""

    address: int
    offset: int
    """As the library's own file counts it."""


def find_entry(code: Code, frames: Sequence[Frame], function: str | None) -> Entry | None:
    """A virtual method of a stripped library has no symbol, but the unwind table has its start."""
    if function:
        frame = next((each for each in frames if each.function == function), None)
    else:
        frame = frames[entry_index(frames, 0)] if library_caller(frames) else None
    module = frame and next((each for each in code.modules if each.name == frame.library), None)
    if not (frame and module):
        return None
    returns_to = module.bias + frame.offset
    if not function:
        extent = code.function(returns_to - 1)
        return extent and Entry(extent.start, extent.start - module.bias)
    # A frame that a tail call took off the stack has the start itself as its offset.
    for address in (returns_to, returns_to - 1):
        if (symbol := module.function_at(address)) and demangle(symbol[1]) == function:
            return Entry(symbol[0], symbol[0] - module.bias)
    return None


@dataclass(eq=False)
class CallCounter:
    code: Code
    probes: ProbeSet
    budget: Budget
    threads: Threads
    inherit_on: set[int] | None
    stack_bytes: int
    site_of: Callable[[Hit], int | None]
    check: Callable[[], None]
    releases: Sequence[Probe] = ()

    def measure(
        self, entry: int, sites: Sequence[KeepingSite], known: set[int], seconds: float, end: float
    ) -> PerCall | None:
        """`known` are the threads that were seen to leak.

        Counting takes at most so many seconds. What else the figure needs may go on until `end`.
        """
        rates: defaultdict[int, float] = defaultdict(float)
        for site in sites:
            rates[site.caller] += site.bytes_per_second
        room = 1 if self.probes.uses_uprobes else self.probes.slots - 1
        callers = set(sorted(rates, key=rates.__getitem__, reverse=True)[:room])
        weights, windows = self._weights(known), list[CallWindow]()
        started, wanted = time.monotonic(), {site.site for site in sites}
        while self._await_credit(started + seconds):
            windows += (latest := list(self._count(entry, callers, weights, started + seconds)))
            hits = sum(site in wanted for one in windows for _, site in one.allocations)
            is_enough = hits >= _ENOUGH_SITE_HITS and time.monotonic() > started + _SHORTEST_S
            if is_enough or self.probes.uses_uprobes or not any(one.is_cut for one in latest):
                break
        found = per_call(windows, sites, callers, self.budget.hit_s)
        unsure = [
            s for s in sites if s.caller in callers and s.hits_to_outlive and not s.kept_share
        ]
        if found or not (unsure and windows and self.releases) or self.probes.uses_uprobes:
            return found
        shares = self._kept_shares(unsure, list(weights), end)
        return per_call(windows, list(map(shares.given_to, sites)), callers, self.budget.hit_s)

    def _kept_shares(self, sites: list[KeepingSite], threads: list[int], end: float) -> KeptShares:
        """Where a probe slows a function too much to time it, only these shares give the figure."""
        worst_first = sorted(sites, key=lambda site: -site.bytes_per_second)
        callers = list(dict.fromkeys(site.caller for site in worst_first))
        callers = callers[: max(self.probes.slots - len(self.releases), 0)]
        hits, shares = self._most_hits, KeptShares(sites)
        wanted = [(Probe(at, Role.SITE), hits // len(callers), self.stack_bytes) for at in callers]
        wanted += [(probe, hits, 8) for probe in self.releases]
        while shares.kept.total() < THRESHOLDS.enough_kept_blocks and self._await_credit(end):
            armed, seen = self._arm(wanted, threads), list[Hit]()
            start = time.monotonic()
            while time.monotonic() < end and not self._is_cut(armed):
                seen += self._hits()
            self.probes.disarm(*armed)
            runs: defaultdict[int, list[tuple[int | None, int]]] = defaultdict(list)
            for hit in (*seen, *self._hits()):
                if start <= hit.time <= min(each.until_on(hit.thread) for each in armed):
                    if hit.probe.role is Role.RELEASE:
                        runs[hit.thread].append((None, hit.arguments[0]))
                    elif hit.result:
                        runs[hit.thread].append((self.site_of(hit), hit.result))
            for run in runs.values():
                # A run tends to start with a batch, and a leak may be in step with those.
                shares.add(run[random.randrange(len(run) // 2 + 1) :])
        return shares

    @property
    def _most_hits(self) -> int:
        return min(self.budget.burst_hits // 2, _MAX_SAMPLE_BYTES // self.stack_bytes)

    def _is_cut(self, armed: list[Armed]) -> bool:
        return self.budget.credit < 0 or any(a.exhausted or a.ended_at < math.inf for a in armed)

    def _weights(self, known: set[int]) -> dict[int, float]:
        """Take a sample of the threads that leaked, and one of the others."""
        everyone = set(self.threads.list_all())
        if self.inherit_on:
            return dict.fromkeys(everyone, 1.0)
        weights: dict[int, float] = {}
        for group in (everyone & known, everyone.intersection(self.threads.running()) - known):
            chosen = random.sample(sorted(group), min(len(group), _MAX_THREADS))
            weights |= {thread: len(group) / len(chosen) for thread in chosen}
        return weights

    def _await_credit(self, end: float) -> bool:
        while self.budget.credit < _READY_CREDIT and time.monotonic() < end:
            self._hits()
        return time.monotonic() < end

    def _hits(self) -> list[Hit]:
        self.probes.wait(_TICK_S)
        self.check()
        return [each for each in self.probes.poll()[0] if isinstance(each, Hit)]

    def _arm(self, wanted: list[tuple[Probe, int, int]], threads: Iterable[int]) -> list[Armed]:
        """Take each probe with its hits and its bytes of stack. The first sizes a thread's ring."""
        even = dict.fromkeys(threads, 1.0)
        armed = [
            self.probes.prepare(
                probe,
                share_out(share, even, 4),
                stack_bytes=stack_bytes,
                refills=True,
                inherit_on=self.inherit_on,
            )
            for probe, share, stack_bytes in wanted
        ]
        self.probes.enable(*armed)
        return armed

    def _count(
        self, entry: int, callers: set[int], weights: dict[int, float], end: float
    ) -> Iterator[CallWindow]:
        most = self._most_hits
        wanted = [(Probe(at, Role.SITE), most // len(callers), self.stack_bytes) for at in callers]
        wanted.append((Probe(entry, Role.ENTRY), most, 8))
        armed, calls = self._arm(wanted, weights), defaultdict[int, list[float]](list)
        start, allocations = time.monotonic(), defaultdict[int, list[tuple[float, int]]](list)

        def note(hits: list[Hit]) -> None:
            for hit in hits:
                thread = 0 if self.inherit_on else hit.thread
                if hit.probe is armed[-1].probe:
                    calls[thread].append(hit.time)
                elif hit.probe.role is Role.SITE and (site := self.site_of(hit)) is not None:
                    allocations[thread].append((hit.time, site))

        while (now := time.monotonic()) < end and not self._is_cut(armed):
            note(self._hits())
            counted = sum(map(len, calls.values()))
            is_never_called = not counted and sum(map(len, allocations.values())) > _ENOUGH_CALLS
            if now > start + _SHORTEST_S and (counted >= _ENOUGH_CALLS or is_never_called):
                break
        was_cut = self._is_cut(armed)
        self.probes.disarm(*armed)
        note(self._hits())
        for thread, weight in ({0: 1.0} if self.inherit_on else weights).items():
            until = min(each.until_on(thread) for each in armed)
            if until > start + THRESHOLDS.min_window_s:
                own = [moment for moment in calls[thread] if start <= moment <= until]
                made = [each for each in allocations[thread] if start <= each[0] <= until]
                yield CallWindow(thread, weight, start, until, own, made, was_cut)
