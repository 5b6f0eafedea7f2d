"""One signal of one process: its open bucket, its judge, and its way to the limit."""

import math

from memwatchdog.analysis.floors import Floors
from memwatchdog.analysis.forecast import Climb, forecast, peak_now, room
from memwatchdog.analysis.judge import Judge, bar_for
from memwatchdog.analysis.rate import Rate
from memwatchdog.model.rules import DetectRules
from memwatchdog.model.sample import Signal
from memwatchdog.model.units import format_duration
from memwatchdog.model.verdict import AlertKind, Forecast, Limit, Trend, Verdict


def _bucket_width(signal: Signal, rules: DetectRules) -> float:
    """Whole milliseconds, as sample times are, so that no sample lies on an edge."""
    buckets = 30 if signal is Signal.MEMORY else 15
    return max(1, int(rules.min_duration_s * 1000 / buckets)) / 1000


class Track:
    __slots__ = (
        "climb", "closes_at", "fell", "forecast", "high", "judge", "last", "limit", "low",
        "near_until", "opened", "rung", "trend",
    )  # fmt: skip

    def __init__(self, signal: Signal, rules: DetectRules, time: float, value: float) -> None:
        floors = Floors(_bucket_width(signal, rules), 352 if signal is Signal.MEMORY else 72)
        self.judge = Judge(signal, bar_for(signal, rules), floors, time)
        self.trend = self.judge.trend
        self.limit: Limit | None = None
        self.forecast: Forecast | None = None
        self.climb: Climb | None = None
        self.rung = math.inf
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
            if value < self.rung:
                return None
            kind = None
        else:
            kind = self.judge.add(self.opened, self.low, self.high)
            self._open(time, value)
            quiet = self.judge.trend is self.trend and value < self.rung
            if quiet and not (self.forecast or self.climb or self.near_until):
                if self.limit and self.judge.rounds % 32 == 0:
                    self._place_rung()
                return None
        now = round(time - self.judge.origin, 3)
        self._climb(now, value)
        self._look_ahead()
        kinds = (kind,) if kind else ()
        return (*kinds, AlertKind.LIMIT_NEAR) if self._warns(now) else kinds

    def set_limit(self, limit: Limit | None) -> None:
        had, self.limit = self.limit, limit
        if not limit:
            self.climb, self.rung = None, math.inf
        elif not had or abs(room(limit) - room(had)) > room(had) / 16:
            self._place_rung()
        if self.trend.onset is not None:
            self._look_ahead()

    def retune(self, rules: DetectRules) -> None:
        judge = self.judge
        judge.bar = bar_for(judge.signal, rules)
        judge.floors.width = _bucket_width(judge.signal, rules)
        if judge.leak and judge.leak.window < judge.bar.duration:
            judge.leak.window = judge.bar.duration
        self.closes_at = judge.origin + self.opened + judge.floors.width - 0.0005

    def _open(self, time: float, value: float) -> None:
        judge = self.judge
        floors = judge.floors
        opened = (time - judge.origin + 0.0005) // floors.width * floors.width
        if floors.times and opened < floors.end - 0.0005:  # The width has been changed.
            opened = floors.end
        self.opened = opened
        self.closes_at = judge.origin + opened + floors.width - 0.0005
        self.low = self.high = value

    def _place_rung(self) -> None:
        """Above the recent peaks, so that a sawtooth's every tooth is not a climb."""
        floors, peak = self.judge.floors, self.high
        if floors.times:
            peak = max(
                peak, *floors.highs[floors.index(floors.end - 2 * self.judge.bar.duration) :]
            )
        if self.limit:
            self.rung = peak + max((room(self.limit) - peak) / 100, room(self.limit) / 1000)

    def _climb(self, now: float, value: float) -> None:
        if self.climb and self.climb.has_stalled(now, self.judge.bar.duration / 4):
            self.climb = None
        if value >= self.rung:
            self.climb = self.climb or Climb()
            if not self.climb.times or now > self.climb.times[-1]:
                self.climb.step(now, value)
            self._place_rung()

    def _look_ahead(self) -> None:
        judge, limit = self.judge, self.limit
        self.trend, self.forecast = judge.trend, None
        if not limit:
            return
        slope, spread = self.trend.slope, self.trend.slope_range
        if self.trend.onset is not None and slope and spread:
            window = judge.leak.window if judge.leak else judge.bar.duration
            start = max(judge.floors.end - window, round(self.trend.onset - judge.origin, 3))
            peak = max(self.high, peak_now(judge.floors, start, slope))
            self.forecast = forecast(limit, peak, Rate(slope, spread[1] - slope))
        if self.climb and (rate := self.climb.rate()):
            if self.forecast and slope and rate.slope < 2 * slope:
                return
            self.forecast = forecast(limit, self.climb.values[-1], rate)
            if not judge.leak:
                self.trend = self._climbing(self.climb, rate)

    def _climbing(self, climb: Climb, rate: Rate) -> Trend:
        signal, gained = self.judge.signal, climb.values[-1] - climb.base
        took = format_duration(climb.times[-1] - climb.began)
        reason = f"grew {signal.format_amount(gained)} in {took}; not yet shown to be sustained"
        onset = self.judge.origin + climb.began
        return Trend(signal, Verdict.GROWING, reason, rate.slope, rate.range, onset, gained)

    def _warns(self, now: float) -> bool:
        duration, ahead, onset = self.judge.bar.duration, self.forecast, self.trend.onset
        warned = self.near_until is not None
        if ahead and onset is not None:
            lasted = now - round(onset - self.judge.origin, 3)
            # A start-up is steep too. Believe a line only a few times as far as it has been seen.
            soon = ahead.seconds < duration and lasted >= min(ahead.seconds / 4, duration / 10)
            full = self.judge.leak is not None and self.high > 0.95 * room(ahead.limit)
            if soon or full or (warned and ahead.seconds < 4 * duration):
                self.near_until = now + duration
                return not warned
        if self.near_until is not None and now > self.near_until:
            self.near_until = None
        return False
