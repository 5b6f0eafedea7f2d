"""One signal of one process: its open bucket, its judge, and its way to the limit."""

import math

from memwatchdog.analysis import reasons, schedule
from memwatchdog.analysis.floors import Floors
from memwatchdog.analysis.forecast import Climb, forecast, peak_now, room
from memwatchdog.analysis.judge import Judge
from memwatchdog.analysis.rate import Rate
from memwatchdog.analysis.rules import confirmation
from memwatchdog.analysis.thresholds import Thresholds, thresholds_for
from memwatchdog.model.rules import DetectRules
from memwatchdog.model.sample import Signal
from memwatchdog.model.verdict import AlertKind, Forecast, Limit, Trend, Verdict

_BUCKETS_A_DURATION, _CAPACITY = 30, 352
_SLOW_BUCKETS_A_DURATION, _SLOW_CAPACITY = 15, 72
"""The other signals are read less often than memory, and keep less detail."""
_HALF_MILLISECOND = 0.0005
"""Sample times are whole milliseconds, so an edge this much earlier has no sample on it."""
_LIMIT_MOVED = 1 / 16
"""A limit that moves by less than this share of its room leaves the next high where it is."""


def _bucket_width(signal: Signal, rules: DetectRules) -> float:
    """Return whole milliseconds."""
    buckets = _BUCKETS_A_DURATION if signal is Signal.MEMORY else _SLOW_BUCKETS_A_DURATION
    return max(1, int(rules.min_duration_s * 1000 / buckets)) / 1000


class Track:
    __slots__ = (
        "climb", "closes_at", "fell", "forecast", "high", "judge", "last", "limit", "low",
        "near_until", "next_high", "opened", "trend",
    )  # fmt: skip

    def __init__(self, signal: Signal, rules: DetectRules, time: float, value: float) -> None:
        capacity = _CAPACITY if signal is Signal.MEMORY else _SLOW_CAPACITY
        floors = Floors(_bucket_width(signal, rules), capacity)
        self.judge = Judge(signal, thresholds_for(signal, rules), floors, time)
        self.trend = self.judge.trend
        self.limit: Limit | None = None
        self.forecast: Forecast | None = None
        self.climb: Climb | None = None
        self.next_high = math.inf
        """The value that would be the climb's next step."""
        self.near_until: float | None = None
        """Set from a warning about the limit until the danger has been over for a while."""
        self.opened = self.closes_at = self.low = self.high = 0.0
        self.last = value
        self.fell = 0.0
        """How far the last sample lay below the one before it."""
        self._open(time, value)

    def add(self, time: float, value: float) -> tuple[AlertKind, ...] | None:
        """Return None if nothing that can be seen from outside has changed."""
        if value < self.last:
            self.fell = self.last - value
        elif self.fell:
            self.judge.floors.note_trough(min(self.fell, value - self.last))
            self.fell = 0.0
        self.last = value
        if time < self.closes_at:
            if value < self.low:
                self.low = value
            elif value > self.high:
                self.high = value
            if value < self.next_high:
                return None
            kind = None
        else:
            kind = self.judge.add(self.opened, self.low, self.high, time - self.judge.origin)
            self._open(time, value)
            quiet = self.judge.trend is self.trend and value < self.next_high
            if quiet and not (self.forecast or self.climb or self.near_until):
                if self.limit and schedule.next_high_is_due(self.judge.rounds):
                    self._place_next_high()
                return None
        now = self._since_origin(time)
        self._climb(now, value)
        self._look_ahead(now)
        kinds = (kind,) if kind else ()
        return (*kinds, AlertKind.LIMIT_NEAR) if self._warns(now) else kinds

    def set_limit(self, limit: Limit | None, time: float) -> None:
        had, self.limit = self.limit, limit
        if not limit:
            self.climb, self.next_high = None, math.inf
        elif not had or abs(room(limit) - room(had)) > room(had) * _LIMIT_MOVED:
            self._place_next_high()
        if self.trend.onset is not None:
            self._look_ahead(self._since_origin(time))

    def confirm(self, proof: str, time: float) -> None:
        now = self._since_origin(time)
        self.judge.confirm(confirmation.PROVEN, now, proof)
        self._look_ahead(now)

    def set_opaque_heap(self, opaque: bool) -> None:
        shown = self.trend is self.judge.trend
        self.judge.set_opaque_heap(opaque)
        self.trend = self.judge.trend if shown else self.trend

    def retune(self, rules: DetectRules) -> None:
        judge = self.judge
        judge.thresholds = thresholds_for(judge.signal, rules)
        judge.floors.width = _bucket_width(judge.signal, rules)
        if judge.leak and judge.leak.window < judge.thresholds.duration:
            judge.leak.window = judge.thresholds.duration
        self.closes_at = judge.origin + self.opened + judge.floors.width - _HALF_MILLISECOND

    def _since_origin(self, time: float) -> float:
        return round(time - self.judge.origin, 3)

    def _open(self, time: float, value: float) -> None:
        judge = self.judge
        floors = judge.floors
        opened = (time - judge.origin + _HALF_MILLISECOND) // floors.width * floors.width
        if floors.times and opened < floors.end - _HALF_MILLISECOND:  # The width has been changed.
            opened = floors.end
        self.opened = opened
        self.closes_at = judge.origin + opened + floors.width - _HALF_MILLISECOND
        self.low = self.high = value

    def _place_next_high(self) -> None:
        """Above the recent peaks, so that a sawtooth's every tooth is not a climb."""
        floors, peak = self.judge.floors, self.high
        if floors.times:
            peak = max(
                peak,
                *floors.highs[
                    floors.index(
                        floors.end - Thresholds.NOISE_MEMORY * self.judge.thresholds.duration
                    ) :
                ],
            )
        if self.limit:
            self.next_high = peak + max(
                (room(self.limit) - peak) * Thresholds.CLIMB_SHARE,
                room(self.limit) * Thresholds.CLIMB_LEAST,
            )

    def _climb(self, now: float, value: float) -> None:
        if self.climb and self.climb.has_stalled(
            now, self.judge.thresholds.duration * Thresholds.CLIMB_STALLED
        ):
            self.climb = None
        if value >= self.next_high:
            self.climb = self.climb or Climb()
            if not self.climb.times or now > self.climb.times[-1]:
                self.climb.step(now, value)
            self._place_next_high()

    def _look_ahead(self, now: float) -> None:
        self._forecast()
        judge, leak = self.judge, self.judge.leak
        if leak and self.forecast and leak.confirmed_at is None and leak.is_growing(judge.floors):
            rule = confirmation.limit_too_near(leak, now, self.forecast.seconds, judge.thresholds)
            if rule.passed:
                judge.confirm(rule, now)
                self.trend = judge.trend

    def _forecast(self) -> None:
        judge, limit = self.judge, self.limit
        self.trend, self.forecast = judge.trend, None
        if not limit:
            return
        slope, spread = self.trend.slope, self.trend.slope_range
        if self.trend.onset is not None and slope and spread:
            window = judge.leak.window if judge.leak else judge.thresholds.duration
            start = max(judge.floors.end - window, self._since_origin(self.trend.onset))
            peak = max(self.high, peak_now(judge.floors, start, slope))
            self.forecast = forecast(limit, peak, Rate(slope, spread[1] - slope))
        if self.climb and (rate := self.climb.rate()):
            if self.forecast and slope and rate.slope < Thresholds.CLIMB_OVER_TREND * slope:
                return
            self.forecast = forecast(limit, self.climb.values[-1], rate)
            if not judge.leak:
                self.trend = self._climbing(self.climb, rate)

    def _climbing(self, climb: Climb, rate: Rate) -> Trend:
        signal, gained = self.judge.signal, climb.values[-1] - climb.base
        reason = reasons.growing(signal, gained, climb.times[-1] - climb.began)
        onset = self.judge.origin + climb.began
        return Trend(signal, Verdict.GROWING, reason, rate.slope, rate.range, onset, gained)

    def _warns(self, now: float) -> bool:
        duration, ahead, onset = self.judge.thresholds.duration, self.forecast, self.trend.onset
        warned = self.near_until is not None
        if ahead and onset is not None:
            lasted = now - self._since_origin(onset)
            needed = min(
                ahead.seconds / Thresholds.EXTRAPOLATION, duration * Thresholds.SEEN_ENOUGH
            )
            soon = ahead.seconds < duration and lasted >= needed
            full = self.judge.leak is not None and self.high > Thresholds.FULL * room(ahead.limit)
            if soon or full or (warned and ahead.seconds < Thresholds.STILL_NEAR * duration):
                self.near_until = now + duration
                return not warned
        if self.near_until is not None and now > self.near_until:
            self.near_until = None
        return False
