"""Follows each hit of a probe out to the user's own code.

From 3.11 a sample shows only the innermost frame of each call of the interpreter's loop. But a
frame's place on the thread's stack of frames is the same each time that the same path is taken. So
a watchpoint there catches the next such frame being pushed, when its caller is the innermost. That
is repeated outward, a caller at a time.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile

from memwatchdog.evidence.runtimes.python.offsets import Offsets
from memwatchdog.evidence.runtimes.python.stacks import UNKNOWN, Position, PythonStacks
from memwatchdog.evidence.runtimes.python.watching import Lookout, on_write
from memwatchdog.evidence.trace.apis import Probe, Role
from memwatchdog.evidence.trace.probes import Armed
from memwatchdog.evidence.trace.samples import Hit
from memwatchdog.model.frames import Frame
from memwatchdog.model.units import KIB

Trail = tuple[Frame, ...]
"""Python frames without a gap, innermost first, up to the first of the user's if it was reached."""

STACK_BYTES = 32 * KIB  # Before 3.11, each Python call takes about 500 bytes of it.
_PUSH_STACK_BYTES = 4 * KIB
_ENOUGH_HITS, _FEW_HITS, _FEW_HITS_S = 48, 6, 2.0
_ENOUGH_ANSWERS = 4
_MAX_MISSES = 6
_MAX_DEPTH = 24
_MAX_CLIMBS = 64
_SETTLED_SHARE = 0.8
_CALIBRATING_S = 0.3
_SHIM_BYTES = 128  # From 3.13 a small frame lies between `__init__` and its caller.


@dataclass(eq=False)
class _Climb:
    """The hits that have the same innermost frame, at the same place."""

    trail: Trail
    address: int
    """Of the trail's outermost frame."""
    hits: int = 0
    misses: int = 0
    answers: Counter[Trail] = field(default_factory=Counter)
    armed: Armed | None = None
    pushes: dict[int, Hit] = field(default_factory=dict)
    """Each thread's last write to that frame."""

    @property
    def is_over(self) -> bool:
        return self.answers.total() >= _ENOUGH_ANSWERS or self.misses >= _MAX_MISSES


@dataclass
class Sightings:
    trails: Counter[Trail] = field(default_factory=Counter)
    """With the number of hits that each stands for."""
    seconds: float = 0.0
    """For which the probe missed nothing."""


class CallerSearch:
    def __init__(
        self,
        lookout: Lookout,
        stacks: PythonStacks,
        offsets: Offsets,
        is_own: Callable[[Frame], bool],
    ) -> None:
        self._lookout, self._stacks, self._offsets, self._is_own = lookout, stacks, offsets, is_own
        self._climbs: dict[tuple[Trail, int], _Climb] = {}
        self._is_calibrated = False

    def follow(
        self,
        probes: Callable[[], list[Probe]],
        deadline: float,
        innermost: Frame | None = None,
    ) -> Sightings:
        """Watch until enough hits have been followed. Only those in `innermost` count, if given.

        The probes are asked for again and again. Hits are dropped if they changed meanwhile.
        """
        lookout, found, started = self._lookout, Sightings(), time.monotonic()
        self._climbs, armed, wanted = {}, list[Armed](), probes()
        while (now := time.monotonic()) < deadline and not self._has_enough(found, now - started):
            if not armed and lookout.may_arm:
                armed = [lookout.arm(probe, STACK_BYTES) for probe in wanted]
            hits, before, wanted = list(lookout.hits()), wanted, probes()
            for hit in hits:
                if hit.probe not in before:
                    self._note_push(hit)
                elif before == wanted and found.trails.total() < 4 * _ENOUGH_HITS:
                    self._note_hit(hit, found, innermost, len(before))
            if armed and (before != wanted or not all(each.is_intact for each in armed)):
                found.seconds += _exposure_s(armed)
                lookout.disarm(*armed)
                armed = []
        found.seconds += _exposure_s(armed)
        lookout.clear()
        for climb in self._climbs.values():
            answers = climb.answers or Counter([climb.trail])
            for trail, count in answers.items():
                found.trails[trail] += round(climb.hits * count / answers.total())
        return self._merged(found)

    def _merged(self, found: Sightings) -> Sightings:
        """A thread whose climb did not end is taken to go where those with the same start went."""
        ended = Counter({t: n for t, n in found.trails.items() if t and self._is_own(t[-1])})
        for trail in [trail for trail in found.trails if trail and trail not in ended]:
            alike = [other for other in ended if other[: len(trail)] == trail]
            if len(alike) == 1 and any(
                c.trail == trail and not c.is_over for c in self._climbs.values()
            ):
                found.trails[alike[0]] += found.trails.pop(trail)
        return found

    def _has_enough(self, found: Sightings, seconds: float) -> bool:
        climbs = self._climbs.values()
        settled = found.trails.total() + sum(climb.hits for climb in climbs if climb.is_over)
        total = found.trails.total() + sum(climb.hits for climb in climbs)
        enough = _FEW_HITS if seconds > _FEW_HITS_S else _ENOUGH_HITS
        return settled >= max(enough, _SETTLED_SHARE * total)

    def _trail(self, hit: Hit) -> tuple[Trail, Position | None]:
        """Return as much as one sample shows, and the position at which that ends."""
        trail: Trail = ()
        for position in takewhile(
            lambda one: one.frame is not UNKNOWN, self._stacks.positions(hit)
        ):
            trail += (position.frame,)
            if self._is_own(position.frame) or not self._is_called_from_c(position):
                return trail, position
        return trail, None

    def _is_called_from_c(self, position: Position) -> bool:
        suspends = bool(position.code and position.code.suspends)
        return not self._offsets.inlines_calls or (self._offsets.minor == 11 and suspends)

    def _note_hit(self, hit: Hit, found: Sightings, innermost: Frame | None, taken: int) -> None:
        trail, position = self._trail(hit)
        if innermost and trail[:1] != (innermost,):
            return
        address = None
        if position and not self._is_own(position.frame):
            address = self._stacks.frame_address(position)
            if not address and self._calibrate(taken):
                return
        if not address or (
            (trail, address) not in self._climbs and len(self._climbs) >= _MAX_CLIMBS
        ):
            found.trails[trail] += 1
            return
        climb = self._climbs.setdefault((trail, address), _Climb(trail, address))
        climb.hits += 1
        if (
            climb.armed
            and (push := climb.pushes.get(hit.thread))
            and climb.armed.until_on(hit.thread) >= hit.time
        ):
            self._step(climb, push)
        elif climb.armed and hit.time > climb.armed.since:
            climb.misses += 1  # The frame is older than the watch, as a server's loop is.
        self._rearm(climb, hit.thread, taken)

    def _note_push(self, hit: Hit) -> None:
        for climb in self._climbs.values():
            if climb.armed and climb.armed.probe == hit.probe:
                climb.pushes[hit.thread] = hit

    def _step(self, climb: _Climb, push: Hit) -> None:
        trail, position = self._trail(push)
        address = self._frame_below(position, climb.address) if position else None
        suspends = bool(position and position.code and position.code.suspends)
        if not trail or not (address or suspends):
            climb.misses += 1
        elif self._is_own(trail[-1]) or not address or len(climb.trail) > _MAX_DEPTH:
            climb.answers[climb.trail + trail] += 1
        else:
            climb.trail, climb.address, climb.misses = climb.trail + trail, address, 0

    def _frame_below(self, position: Position, address: int) -> int | None:
        """A caller's frame ends where its callee's starts, which proves that this was a push."""
        if not position.code or position.code.suspends:
            return None
        start, loop = address - position.code.frame_bytes, position.activation
        slack = _SHIM_BYTES * (self._offsets.minor >= 13)
        held = {*loop.registers.values(), *loop.slots}
        if start in held:
            return start
        below = self._stacks.frame_address(position)
        return below if below and 0 < start - below <= slack else None

    def _rearm(self, climb: _Climb, thread: int, taken: int) -> None:
        lookout, probe = self._lookout, on_write(climb.address + self._offsets.frame_code)
        if climb.armed and (
            climb.is_over or climb.armed.probe != probe or not climb.armed.is_intact
        ):
            lookout.disarm(climb.armed)
            climb.armed, climb.pushes = None, {}
        others = (other.armed for other in self._climbs.values() if other.armed)
        taken += sum(each.is_inherited or thread in each.threads for each in others)
        if not climb.armed and not climb.is_over and taken < lookout.slots and lookout.may_arm:
            climb.armed = lookout.arm(probe, _PUSH_STACK_BYTES, thread)

    def _calibrate(self, taken: int) -> bool:
        """Once, learn where the loop keeps its frame from threads that are about to wait."""
        waiting = self._stacks.interpreter.module.exports.find("PyEval_SaveThread")
        if self._is_calibrated or not waiting or taken >= self._lookout.slots:
            return False
        self._is_calibrated, end = True, time.monotonic() + _CALIBRATING_S
        armed = self._lookout.arm(Probe(waiting[0], Role.ENTRY), _PUSH_STACK_BYTES)
        while time.monotonic() < end:
            for hit in [hit for hit in self._lookout.hits() if hit.probe == armed.probe][-2:]:
                for position in self._stacks.positions(hit):
                    self._stacks.frame_address(position)
        self._lookout.disarm(armed)
        return True


def _exposure_s(armed: list[Armed]) -> float:
    return max(
        (min(each.until, time.monotonic()) - each.since for each in armed if each.since),
        default=0.0,
    )
