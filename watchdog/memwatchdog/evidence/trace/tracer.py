"""Chooses what to arm, and when.

Releases are watched for as long as the budget lasts, while the other slots rotate through the
allocator's entries and `ret`s. On a quiet program that is one long cover, and a block that lives
through it is proved to be kept. On a busy one it is a string of bursts, and proof takes a trial.
"""

import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from memwatchdog.evidence.elf.code import Code
from memwatchdog.evidence.trace.channels import Probe, Role, find_channels
from memwatchdog.evidence.trace.growth import WALK_INTERVAL_S, Growth, Trend
from memwatchdog.evidence.trace.ledger import MAX_BLOCKS, Block, Cover, Ledger
from memwatchdog.evidence.trace.rig import Armed, Hit, Rig
from memwatchdog.evidence.trace.trials import (
    PASSES,
    Suspect,
    next_suspect,
    shows_release,
    watched_in_time,
)

_SLICE_S = (0.06, 0.24)
_UPROBE_SLICE_S = (0.3, 0.9)
_TICK_S, _HURRIED_TICK_S = 0.02, 0.002
_RESERVE = 0.35
"""The credit that allocations may not spend, since releases matter more."""
_LASTING_S = 0.3
_GLANCE_S = 7.0
_CATCH_S = 1.0
_CATCH_ATTEMPTS = 6
_ENOUGH_SIZES = 1000
_SAMPLING_SHARE = 0.35
_MATURITY_SHARE = 0.12
_MIN_MATURITY_S = 3.5


class TooBusy(Exception):
    """Uprobes can neither trace in short bursts nor follow threads as they are born."""


class Tracer:
    """`check` is called often, and raises once the process has gone."""

    def __init__(self, code: Code, rig: Rig, growth: Growth, check: Callable[[], None]) -> None:
        self._rig, self._growth, self._check = rig, growth, check
        self.ledgers = [Ledger(code, channel) for channel in find_channels(code)]
        self.visits: Counter[Ledger] = Counter()
        self.bursts = 0
        """Covers that the budget, or the birth of a thread, cut short."""
        self._listeners: dict[Armed, Callable[[Hit], None]] = {}
        self._promising: set[Probe] = set()
        self._promising_at = 0.0
        self._hurried_until = 0.0
        self._started = time.monotonic()
        self._turn = 0
        self._last_turn: dict[Probe, int] = {}

    def scout(self, seconds: float) -> None:
        """Find out which allocating functions the program uses."""
        self._rest(time.monotonic() + seconds, 0.7)
        end = time.monotonic() + seconds
        owners = {probe: ledger for ledger in self.ledgers for probe in ledger.channel.entries}
        while time.monotonic() < end:
            weights = {
                probe: 8.0 if probe is ledger.channel.entries[0] else 1.0
                for probe, ledger in owners.items()
                if not ledger.useful[probe]
            }
            self._rest(end, 0.7)
            chosen = self._draw(weights, self._rig.slots)
            self._slice([self._arm(probe, owners[probe], None) for probe in chosen], None, end)
        while not self._growth.resident().seconds:  # Enough readings for a first hint.
            self._rest(end)

    def candidates(self) -> list[Ledger]:
        """Return the channels worth following, the next first."""
        hints = {ledger: self._hint(ledger) for ledger in self.ledgers}
        rates = {ledger: hint.bytes_per_second * hint.rising for ledger, hint in hints.items()}
        fastest = max(*rates.values(), 1.0)

        def rank(ledger: Ledger) -> float:
            promise = 1 + 2 * rates[ledger] / fastest + bool(ledger.blocks)
            promise = promise - ledger.channel.maps / 2 if ledger.useful else promise / 4
            return promise / (1 + self.visits[ledger]) ** 2

        # A call now and then is easily missed, but an exact measure gives it away.
        exact = [one for one in hints if one.channel.maps or one.channel.has_headers]
        used = [one for one in hints if one.useful or (one in exact and hints[one].is_clear)]
        return sorted(used or self.ledgers, key=rank, reverse=True)

    def _hint(self, ledger: Ledger) -> Trend:
        growth = self._growth
        if ledger.channel.maps:
            virtual, heap = growth.virtual(), growth.heap_size()
            known = growth.follows_heap or not growth.heap
            return virtual if known and virtual.grown_bytes > 2 * heap.grown_bytes else Trend()
        exact = ledger.channel.has_headers and growth.follows_heap
        return growth.in_use() if exact else growth.resident()

    def follow(self, ledger: Ledger, seconds: float, deadline: float) -> None:
        """Trace one channel for about so long, or until a trial has proved a library.

        One that keeps nothing soon makes way for another that has not had its turn.
        """
        started, bursts = time.monotonic(), self.bursts
        end = started + seconds
        maturity_s = max(_MIN_MATURITY_S, _MATURITY_SHARE * (deadline - self._started))
        ledger.maturity_s = ledger.maturity_s or min(maturity_s, seconds / 2)
        trials_from = started + (0.0 if ledger.slices else _SAMPLING_SHARE * seconds)
        self.visits[ledger] += 1
        self._growth.walk_interval_s = WALK_INTERVAL_S * (4 if ledger.channel.maps else 1)
        others_wait = any(other.useful and not self.visits[other] for other in self.ledgers)
        glance_end = started + _GLANCE_S if others_wait else end

        def until() -> float:
            return end if self._promising or self.bursts > bursts else min(end, glance_end)

        while (now := time.monotonic()) < until():
            self._rest(end)
            busy = self.bursts - bursts >= 2
            if busy and self._rig.uprobes:
                raise TooBusy
            in_time = trials_from <= now <= deadline - ledger.maturity_s
            if busy and in_time and (suspect := self._suspect(ledger)):
                if self._try(ledger, suspect, deadline):
                    return
                trials_from = time.monotonic() + 0.5
            elif busy and in_time:
                trials_from = now + 1
            else:
                self._sample(ledger, until)

    def _suspect(self, ledger: Ledger) -> Suspect | None:
        if ledger.channel.maps:
            return None
        ledger.poll()
        return next_suspect(ledger, self._growth)

    def _sample(self, ledger: Ledger, until: Callable[[], float]) -> None:
        rig = self._rig
        with self._covering(ledger) as cover:
            while time.monotonic() < (end := until()) and self._holds(cover):
                if time.monotonic() > cover.releases[0].since + _LASTING_S:
                    self._growth.sample(lambda: self._pump_within(cover))
                if rig.credit < _RESERVE + 0.15 or len(ledger.blocks) >= MAX_BLOCKS:
                    self._tick()
                    continue
                chosen = self._draw(self._weights(ledger), rig.slots - len(cover.releases))
                self._slice([self._arm(probe, ledger, cover) for probe in chosen], cover, end)
            self.bursts += time.monotonic() < end
        if len(ledger.blocks) >= MAX_BLOCKS:
            ledger.thin()

    def _weights(self, ledger: Ledger) -> dict[Probe, float]:
        """Favour the `ret`s that survivors came from, then those in use, and forget none."""
        if (now := time.monotonic()) > self._promising_at + 1 + len(ledger.blocks) / 20_000:
            self._promising_at = now
            self._promising = {
                block.probe
                for block in ledger.blocks.values()
                if now - block.born > max(1, 1.5 * block.site.longest_life_s)
            }
        channel, useful = ledger.channel, ledger.useful
        active = {probe.function for probe in useful} | {channel.entries[0].function}
        borrowed = Counter(probe.function for probe in channel.returns if probe.borrowed)
        caught = {probe.function for probe in useful if probe.role is Role.RETURN}
        weights = {
            probe: 3.0 if 0 < useful[probe] < _ENOUGH_SIZES or not channel.has_headers else 1.0
            for probe in channel.entries
        }
        weights |= {probe: 0.7 for probe in channel.entries if probe.function not in active}
        for probe in channel.returns:
            if useful[probe]:
                weights[probe] = 24.0 if probe in self._promising else 8.0
            else:
                share = min(1.0, 2 / borrowed[probe.function]) if probe.borrowed else 1.0
                used = 4.0 if probe.function in caught else 16.0
                weights[probe] = share * (used if probe.function in active else 0.1)
        return weights

    def _draw(self, weights: dict[Probe, float], count: int) -> list[Probe]:
        """Take the probes that are most overdue, with some jitter."""
        self._turn += 1

        def overdue(probe: Probe) -> float:
            waited = self._turn - self._last_turn.get(probe, -4)
            return weights[probe] * waited * random.uniform(0.6, 1.4)

        chosen = sorted(weights, key=overdue, reverse=True)[:count]
        self._last_turn |= dict.fromkeys(chosen, self._turn)
        return chosen

    def _slice(self, armed: list[Armed], cover: Cover | None, end: float) -> None:
        length_s = random.uniform(*(_UPROBE_SLICE_S if self._rig.uprobes else _SLICE_S))
        end = min(end, time.monotonic() + length_s)
        while time.monotonic() < end and self._rig.credit > _RESERVE and self._holds(cover):
            self._tick()
            if not all(each.intact for each in armed):
                break
        self._disarm(*armed)
        if self._rig.uprobes and self._rig.credit < -2:
            raise TooBusy

    def _try(self, ledger: Ledger, suspect: Suspect, deadline: float) -> bool:
        """Watch fresh blocks of a suspect's, and say whether its library now stands proved."""
        watches: dict[Armed, Block] = {}
        for _ in range(_CATCH_ATTEMPTS):
            self._rest(deadline)
            room = self._rig.slots - len(_releases(ledger, self._rig)) - len(watches)
            if not room or time.monotonic() > deadline - ledger.maturity_s:
                break
            watches |= self._catch(ledger, suspect, room)
            if len(watches) + ledger.passes(suspect.library) >= PASSES:
                break
        for site in () if watches else suspect.sites:
            site.missed += 1
        end = max((armed.since for armed in watches), default=0) + ledger.maturity_s

        def standing() -> list[Block]:
            return [b for a, b in watches.items() if a.intact and ledger.blocks.get(b.address) is b]

        while time.monotonic() < end and standing() and self._rig.credit > -2:
            self._tick()
            self._growth.sample(self._pump)
        for block in standing() if time.monotonic() >= end else ():
            block.site.passed += 1
        self._disarm(*watches)
        return ledger.passes(suspect.library) >= PASSES

    def _catch(self, ledger: Ledger, suspect: Suspect, room: int) -> dict[Armed, Block]:
        """Each watchpoint is set while releases are still watched, so that none can slip by."""
        ledger.focus = suspect.callers
        with self._covering(ledger) as cover:
            end = time.monotonic() + _CATCH_S
            armed = self._arm(random.choice(suspect.probes), ledger, cover)
            fresh: list[Block] = []
            while time.monotonic() < end and self._holds(cover):
                if not armed.intact:
                    self._disarm(armed)
                    if self._rig.credit < 2 * _RESERVE:
                        break
                    armed = self._arm(random.choice(suspect.probes), ledger, cover)
                self._hurried_until = time.monotonic() + 0.1
                self._tick()
                fresh = suspect.pick(ledger.newest(cover))
                if len(fresh) >= 2 * room or (fresh and self._rig.credit < 0.7):
                    break
            self._disarm(armed)
            fresh = suspect.pick(ledger.newest(cover))[:room]
            watches = {self._watch(ledger, block): block for block in fresh}
        ledger.focus = None
        late = [
            armed
            for armed, block in watches.items()
            if not watched_in_time(block, armed) or ledger.blocks.get(block.address) is not block
        ]
        self._disarm(*late)
        return {armed: block for armed, block in watches.items() if armed not in late}

    def _watch(self, ledger: Ledger, block: Block) -> Armed:
        def listen(hit: Hit) -> None:
            if ledger.blocks.get(block.address) is block and shows_release(ledger, block, hit):
                block.site.failed += 1
                ledger.forget(block.address, hit.time)

        header = ledger.channel.has_headers
        place = (block.address - 8, Role.HEADER) if header else (block.address, Role.CONTENT)
        self._listeners[armed := self._rig.arm(Probe(*place))] = listen
        return armed

    @contextmanager
    def _covering(self, ledger: Ledger) -> Iterator[Cover]:
        cover = Cover([self._arm(probe, ledger, None) for probe in _releases(ledger, self._rig)])
        yield cover
        self._disarm(*cover.releases)

    def _holds(self, cover: Cover | None) -> bool:
        return self._rig.credit > 0 and all(a.intact for a in (cover.releases if cover else ()))

    def _arm(self, probe: Probe, ledger: Ledger, cover: Cover | None) -> Armed:
        armed = self._rig.arm(probe)
        if self._rig.is_busy:
            self._hurried_until = time.monotonic() + 0.01
        self._listeners[armed] = lambda hit: ledger.record(hit, cover)
        if cover and probe.role is Role.RETURN:
            ledger.slices[probe].append((armed, cover, self._rig.lanes.sampled_share))
        return armed

    def _disarm(self, *armed: Armed) -> None:
        self._rig.disarm(*armed)
        self._pump()
        for each in armed:
            self._listeners.pop(each, None)

    def _pump(self) -> None:
        hits = self._rig.pump()
        if hits and self._rig.credit < 0.9:
            self._hurried_until = time.monotonic() + 0.01
        for hit in hits:
            if listen := self._listeners.get(hit.armed):
                listen(hit)

    def _pump_within(self, cover: Cover) -> None:
        """Keep to the budget while the heap is being walked."""
        self._pump()
        if not self._holds(cover):
            self._rig.disarm(*cover.releases)

    def _tick(self) -> None:
        self._check()
        hurried = time.monotonic() < max(self._hurried_until, self._rig.crowded_at + 0.5)
        time.sleep(_HURRIED_TICK_S if hurried else _TICK_S)
        self._pump()

    def _rest(self, end: float, credit: float = 1.0) -> None:
        """Wait for credit, and then a random while, so as not to fall in step with the program."""
        self._growth.sample(self._pump)
        self._tick()
        if self._rig.credit < credit:
            while self._rig.credit < credit and time.monotonic() < end:
                self._tick()
            time.sleep(random.uniform(0, 0.02))


def _releases(ledger: Ledger, rig: Rig) -> list[Probe]:
    return ledger.channel.releases[: rig.slots - 1]
