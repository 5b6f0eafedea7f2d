"""Arms probes on the threads of one process, and keeps what they cost it within a budget.

The kernel enforces a limit even if we freeze. An event on one thread switches itself off after so
many hits, and we top it up. Inherited events and uprobes cannot, so they are held on a lease.
"""

import errno
import math
import os
import resource
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from memwatchdog.evidence.elf.machine import Machine
from memwatchdog.evidence.trace import perf
from memwatchdog.evidence.trace.access import STACK_BYTES, Access, uprobe_at
from memwatchdog.evidence.trace.channels import Probe, Role
from memwatchdog.evidence.trace.lanes import Lane, Lanes
from memwatchdog.evidence.trace.lease import Lease
from memwatchdog.evidence.trace.perf import Breakpoint, Perf, Ring, Uprobe
from memwatchdog.model.blame import Method
from memwatchdog.model.errors import CannotDo
from memwatchdog.probe.procfs import ProcFS

CORE_SHARE = 0.07
"""Of one core: what hits may cost the target on average."""
BURST_S = 0.018
"""What hits may cost it in one go."""

_BUSY_LEASE_S, _QUIET_LEASE_S = 0.045, 0.5
_SLOW_CLOSE_S = 0.25  # The kernel takes this long, at worst, to remove a uprobe.
_BIRTHS_TO_INHERIT = 3
_ACCESS = {Role.HEADER: perf.READ_WRITE, Role.CONTENT: perf.WRITE}


@dataclass(eq=False)
class Armed:
    """A probe that sees every hit from `since` to `until`."""

    probe: Probe
    group: int
    since: float = 0.0
    until: float = math.inf
    events: list["_Event"] = field(default_factory=list)

    @property
    def intact(self) -> bool:
        return self.until == math.inf

    def end(self, moment: float) -> None:
        self.until = min(self.until, moment)


@dataclass(eq=False, slots=True)
class _Event:
    armed: Armed
    ring: Ring
    identifier: int
    descriptor: int | None
    """None where the holder has it."""
    cap: int
    allowed: float
    hits: int = 0


class Hit(NamedTuple):
    time: float
    armed: Armed
    ip: int
    result: int
    arguments: tuple[int, int, int]
    fp: int
    sp: int
    """As the caller has it."""
    caller: int
    stack: Sequence[int]
    """The words from `sp` upward."""


class Rig:
    def __init__(self, procfs: ProcFS, pid: int, machine: Machine, access: Access) -> None:
        self._procfs, self._pid, self._machine = procfs, pid, machine
        self.uprobes = access.method is Method.UPROBES
        self.slots = access.slots
        self.refusals = 0
        """Probes for which a thread had no slot."""
        self.crowded_at = 0.0
        """When a ring was last found filling up."""
        self._births = 0
        self._perf = Perf(machine)
        self._columns = [5 + self._perf.registers.index(n) for n in machine.sampled_registers]
        self.lanes = Lanes(procfs, pid, self._perf)
        self._lease = Lease()
        self._groups = count()
        self._armed: list[Armed] = []
        self._events: dict[int, _Event] = {}
        self._held: list[Hit] = []
        self._touched: set[_Event] = set()
        self._places: dict[int, Uprobe] = {}
        self._hit_seconds = access.hit_seconds
        self._burst_hits = max(int(BURST_S / access.hit_seconds), 64)
        self._credit_s = BURST_S
        self._pumped_at = time.monotonic()
        self._busy_until = self._pumped_at + 0.5
        with suppress(OSError, ValueError):
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    @property
    def credit(self) -> float:
        """The share of a burst that may be spent now. Below zero it is a debt."""
        return self._credit_s / BURST_S

    @property
    def is_busy(self) -> bool:
        """Whether the budget ran out lately."""
        return self._pumped_at < self._busy_until

    @property
    def _leased(self) -> bool:
        return self.uprobes or self.lanes.inherit

    @property
    def _lease_s(self) -> float:
        watching = self._armed and all(armed.probe.role in _ACCESS for armed in self._armed)
        busy = self.is_busy and not self.uprobes and not watching
        return _BUSY_LEASE_S if busy else _QUIET_LEASE_S

    def arm(self, probe: Probe) -> Armed:
        """What comes back has already ended if the probe could not be set on every thread."""
        if not self._armed and not self._leased and self._births >= _BIRTHS_TO_INHERIT:
            self._births = 0
            if self.lanes.can_inherit():
                self.lanes.close()
                self.lanes.inherit = True
        if self._leased:
            self._lease.start()
        armed = Armed(probe, next(self._groups))
        try:
            in_use = any(a.events and a.probe.takes_stack == probe.takes_stack for a in self._armed)
            self._open(armed, self.lanes.open(stacks=probe.takes_stack, in_use=in_use))
        except MemoryError:
            self.disarm(*self._armed)
            self.lanes.shrink()
            armed.end(0)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EINVAL):
                raise CannotDo(
                    f"Cannot set a probe in process {self._pid}: {error.strerror}",
                    "Check `ulimit -n` and `memwatchdog doctor`, or use --method census",
                ) from None
            self.refusals += 1
            armed.end(0)
        self._armed.append(armed)
        self._events |= {event.identifier: event for event in armed.events}
        return armed

    def _open(self, armed: Armed, lanes: list[Lane]) -> None:
        probe, descriptors = armed.probe, []
        stack_bytes = STACK_BYTES if probe.takes_stack else 8
        cap = self._burst_hits // 5 if probe.takes_stack else self._burst_hits * 2 // 3
        place = self._place(probe)
        try:
            for tid, cpu, ring in lanes:
                with suppress(ProcessLookupError):
                    descriptors.append(descriptor := self._perf.open(place, tid, stack_bytes, cpu))
                    ours = (None, cap, math.inf) if self._leased else (descriptor, cap, cap)
                    armed.events.append(_Event(armed, ring, ring.attach(descriptor), *ours))
        except BaseException:
            armed.events.clear()
            for descriptor in descriptors:
                os.close(descriptor)
            raise
        self._credit_s -= len(descriptors) * self._hit_seconds  # Each interrupts its thread.
        if self._leased:
            self._lease.hold(armed.group, descriptors, self._lease_s)
        for event in armed.events:
            if event.descriptor is not None:
                perf.allow(event.descriptor, event.cap)
        armed.since = time.monotonic()

    def _place(self, probe: Probe) -> Breakpoint | Uprobe:
        if not self.uprobes:
            return Breakpoint(probe.address, _ACCESS.get(probe.role, perf.EXECUTE))
        if probe.address not in self._places:
            self._places[probe.address] = uprobe_at(self._procfs, self._pid, probe.address)
        return self._places[probe.address]

    def disarm(self, *probes: Armed) -> None:
        """Its last hits come with the next pump."""
        self._check_lease(renew=False)
        for armed in probes:
            armed.end(time.monotonic())
            closing_s = _SLOW_CLOSE_S * len(armed.events) * self.uprobes
            self._lease.drop(armed.group, self._lease_s + closing_s)
            for event in armed.events:
                if event.descriptor is not None:
                    os.close(event.descriptor)
                    event.descriptor = None
        self._drain()
        for armed in probes:
            for event in armed.events:
                del self._events[event.identifier]
            armed.events.clear()
        self._armed = [armed for armed in self._armed if armed not in probes]

    def pump(self) -> list[Hit]:
        """Return the new hits in the order of time. Call it every few milliseconds."""
        now = time.monotonic()
        self._drain()
        self._credit_s = min(self._credit_s + CORE_SHARE * (now - self._pumped_at), BURST_S)
        self._pumped_at = now
        for event in self._touched:
            self._top_up(event)
        self._touched.clear()
        if self._credit_s < BURST_S / 8:
            self._busy_until = now + 3
        self._check_lease(renew=True)
        # A later hit may have overtaken an earlier one in a ring that was read before its own.
        self._held.sort(key=lambda hit: hit.time)
        ready = [hit for hit in self._held if hit.time <= now]
        del self._held[: len(ready)]
        return ready

    def _check_lease(self, *, renew: bool) -> None:
        if renew:
            self._lease.renew(self._lease_s)
        for armed in self._armed if self._leased else ():
            if armed.group not in self._lease.groups or time.monotonic() > self._lease.ends_at:
                armed.end(self._lease.ends_at)

    def _drain(self) -> None:
        for ring in self.lanes:
            if data := ring.take():
                last = self._read(data)
                if len(data) > ring.size // 4:
                    self.crowded_at = time.monotonic()
                self._check_overflow(ring, len(data), last)

    def _read(self, data: bytes) -> float:
        moment, hits = 0.0, 0
        for kind, words in perf.records(data):
            if kind == perf.RECORD_FORK and words[0] & 0xFFFFFFFF == self._pid:
                self._births += 1
                for armed in self._armed:
                    armed.end(words[2] / 1e9)
            elif kind == perf.RECORD_SAMPLE and (event := self._events.get(words[0])):
                moment, hits = words[3] / 1e9, hits + 1
                event.hits += 1
                self._touched.add(event)
                if event.hits >= event.allowed:
                    event.armed.end(moment)
                if words[2] & 0xFFFFFFFF == self._pid and words[4]:
                    self._held.append(self._hit(moment, event.armed, words))
        self._credit_s -= hits * self._hit_seconds
        return moment

    def _hit(self, moment: float, armed: Armed, words: memoryview) -> Hit:
        result, first, second, third, fp, sp, caller = [words[at] for at in self._columns]
        start = 6 + len(self._perf.registers)
        stack = words[start : start + words[-1] // 8]
        if not self._machine.has_link_register:
            caller, stack, sp = (stack[0] if len(stack) else 0), stack[1:], sp + 8
        caller &= self._machine.code_mask
        return Hit(moment, armed, words[1], result, (first, second, third), fp, sp, caller, stack)

    def _check_overflow(self, ring: Ring, filled: int, last: float) -> None:
        """A full ring drops samples, which cost the target all the same."""
        for event in self._events.values() if filled + 2 * STACK_BYTES > ring.size else ():
            size = self._perf.sample_bytes(STACK_BYTES if event.armed.probe.takes_stack else 8)
            if event.ring is ring and filled + 2 * size > ring.size and event.armed.intact:
                event.armed.end(last)
                unseen = event.cap // 2
                if event.descriptor is not None:
                    unseen = perf.hits_so_far(event.descriptor) - event.hits
                self._credit_s -= unseen * self._hit_seconds

    def _top_up(self, event: _Event) -> None:
        if event.descriptor is None or not event.armed.intact or event.armed.probe.takes_stack:
            return
        left = int(event.allowed) - perf.hits_so_far(event.descriptor)
        if not event.cap // 4 <= left <= event.cap * 3 // 4 or self.credit < 0.1:
            return
        perf.allow(event.descriptor, event.cap - left)
        if perf.hits_so_far(event.descriptor) < event.allowed:
            event.allowed += event.cap - left
        else:  # It may have run out just before, and would then trap without end.
            os.close(event.descriptor)
            event.descriptor = None

    def close(self) -> None:
        self._lease.close()
        self.disarm(*self._armed)
        self.lanes.close()
