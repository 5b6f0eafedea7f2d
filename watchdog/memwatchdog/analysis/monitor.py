"""The verdict on one process. Pure: no clock, file or thread, so a replay gives the same one."""

from collections.abc import Sequence
from dataclasses import replace

from memwatchdog.analysis import changepoints, snapshot
from memwatchdog.analysis.forecast import room
from memwatchdog.analysis.track import Track
from memwatchdog.model.rules import DetectRules
from memwatchdog.model.sample import Sample, Signal
from memwatchdog.model.units import format_size
from memwatchdog.model.verdict import (
    Alert,
    AlertKind,
    Assessment,
    ChangePoint,
    Limit,
    Trend,
    Verdict,
)

_BY_BADNESS = list(Verdict)
_MEMORY = Signal.MEMORY


def rules_for_run(duration_s: float, base: DetectRules) -> DetectRules:
    """Return rules for a run of known length: a leak has time to show after a warm-up."""
    return replace(base, min_duration_s=0.5 * duration_s)


class Monitor:
    """Feed it one process's samples in order. Only differences between their times matter."""

    __slots__ = ("_assessment", "_limits", "_rules", "_stale", "_swap", "_time", "_tracks")

    def __init__(self, rules: DetectRules) -> None:
        self._rules = rules
        self._tracks: dict[Signal, Track] = {}
        self._limits: dict[Signal, Limit] = {}
        self._time = -float("inf")
        self._swap = 0
        self._assessment = Assessment(Verdict.LEARNING, {}, {})
        self._stale = False

    def observe(self, sample: Sample) -> tuple[Alert, ...]:
        """Return the alerts that this sample sets off. One from the past is ignored."""
        time = sample.time
        if not time >= self._time:
            return ()
        self._time = time
        alerts: tuple[Alert, ...] = ()
        if (memory := sample.judged_bytes) is not None:
            track = self._tracks.get(_MEMORY) or self._start(_MEMORY, time, memory)
            if (kinds := track.add(time, memory)) is not None:
                self._swap = sample.swap_bytes or 0
                alerts = self._announce(track, kinds)
        for signal, value in sample.slow_values().items():
            track = self._tracks.get(signal) or self._start(signal, time, value)
            if (kinds := track.add(time, value)) is not None:
                alerts += self._announce(track, kinds)
        return alerts

    @property
    def assessment(self) -> Assessment:
        """The same object for as long as nothing in it changes."""
        if self._stale:
            self._stale = False
            if (fresh := self._assess()) != self._assessment:
                self._assessment = fresh
        return self._assessment

    @property
    def has_seen_enough(self) -> bool:
        """Whether a leak could have been found by now. Growth can be seen sooner."""
        return any(track.judge.has_seen_enough for track in self._tracks.values())

    def change_points(self, signal: Signal = Signal.MEMORY) -> tuple[ChangePoint, ...]:
        """Return the steps and bends in the signal's floor. Older ones are placed less exactly."""
        track = self._tracks.get(signal)
        if not track or not track.judge.floors.times:
            return ()
        judge = track.judge
        pieces = changepoints.segment(judge.floors.since(0), judge.bar.growth / 4)
        # Wide, old buckets have lower floors than new ones, by up to the height of the noise.
        tolerance = max(judge.bar.growth, judge.floors.usual_dip() / 2)
        found = changepoints.changes(pieces, tolerance, 3 * judge.floors.width)
        return tuple(replace(change, time=judge.origin + change.time) for change in found)

    def set_limits(self, limits: Sequence[Limit]) -> None:
        """Replace the limits. For each signal, the one that leaves least room counts."""
        self._limits = {limit.signal: limit for limit in sorted(limits, key=room, reverse=True)}
        for signal, track in self._tracks.items():
            before = track.forecast
            track.set_limit(self._limits.get(signal))
            self._stale |= track.forecast is not before

    def retune(self, rules: DetectRules) -> None:
        """Go on under other rules, keeping the history and any open alert."""
        if rules != self._rules:
            self._rules = rules
            for track in self._tracks.values():
                track.retune(rules)

    def snapshot(self) -> bytes:
        limits = list(self._limits.values())
        return snapshot.dump(
            snapshot.State(self._rules, self._time, self._swap, limits, self._tracks)
        )

    @classmethod
    def restore(cls, rules: DetectRules, data: bytes) -> "Monitor":
        """Return the monitor that wrote `data`. Raise ValueError if that cannot be read."""
        state = snapshot.load(data)
        monitor = cls(state.rules)
        monitor._time, monitor._swap, monitor._tracks = state.time, state.swap, state.tracks
        monitor._limits = {limit.signal: limit for limit in state.limits}
        monitor._stale = True
        monitor.retune(rules)
        return monitor

    def _start(self, signal: Signal, time: float, value: float) -> Track:
        self._tracks[signal] = track = Track(signal, self._rules, time, value)
        track.set_limit(self._limits.get(signal))
        self._stale = True
        return track

    def _announce(self, track: Track, kinds: tuple[AlertKind, ...]) -> tuple[Alert, ...]:
        self._stale = True
        return tuple(Alert(kind, self._time, self._trend(track), track.forecast) for kind in kinds)

    def _trend(self, track: Track) -> Trend:
        trend = track.trend
        if trend.signal is _MEMORY and trend.growth and self._swap > trend.growth / 10:
            hidden = f"{format_size(self._swap)} is in swap, where RSS does not show it"
            return replace(trend, reason=f"{trend.reason}; {hidden}")
        return trend

    def _assess(self) -> Assessment:
        tracks = self._tracks
        trends = {signal: self._trend(track) for signal, track in tracks.items()}
        verdicts = [trend.verdict for trend in trends.values()]
        return Assessment(
            max(verdicts, key=_BY_BADNESS.index, default=Verdict.LEARNING),
            trends,
            {signal: track.forecast for signal, track in tracks.items() if track.forecast},
            any(track.near_until is not None for track in tracks.values()),
        )
