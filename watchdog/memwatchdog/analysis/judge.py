"""The verdict on one signal, revised whenever a bucket closes."""

from collections.abc import Iterator

from memwatchdog.analysis import changepoints, growth, rate
from memwatchdog.analysis.floors import Floors
from memwatchdog.analysis.growth import BLOCKS, MIN_POINTS, Bar, Rise
from memwatchdog.analysis.leak import Bound, Leak
from memwatchdog.model.rules import DetectRules
from memwatchdog.model.sample import Signal
from memwatchdog.model.units import DAY, format_duration
from memwatchdog.model.verdict import AlertKind, Trend, Verdict

LONGEST_WINDOW_S = 14 * DAY
_WITHIN_OCTAVE = (1.0, 1.17, 1.4, 1.68)


def bar_for(signal: Signal, rules: DetectRules) -> Bar:
    least = signal.least_amount(rules.min_growth_bytes)
    return Bar(rules.min_duration_s, least, 64 * least if signal.in_bytes else 1)


class Judge:
    """Times here count from `origin`, the time of the signal's first sample."""

    __slots__ = (
        "bar", "bound", "floors", "leak", "moved_at", "origin", "rounds", "signal", "trend",
    )  # fmt: skip

    def __init__(self, signal: Signal, bar: Bar, floors: Floors, origin: float) -> None:
        self.signal, self.bar, self.floors, self.origin = signal, bar, floors, origin
        self.rounds = 0
        self.moved_at = 0.0
        """When the floor last differed from the one before."""
        self.leak: Leak | None = None
        self.bound: Bound | None = None
        self.trend = self._learning()

    @property
    def horizon(self) -> float:
        return max(LONGEST_WINDOW_S, 8 * self.bar.duration)

    @property
    def has_seen_enough(self) -> bool:
        floors = self.floors
        return self.rounds >= MIN_POINTS and floors.span + floors.width / 2 >= self.bar.duration

    def add(self, time: float, low: float, high: float) -> AlertKind | None:
        floors = self.floors
        if floors.lows and low != floors.lows[-1]:
            self.moved_at = time
        floors.append(time, low, high)
        if len(floors.times) >= floors.capacity:
            floors.thin(1.1 * self.horizon)
        self.rounds += 1
        if self.leak:
            return self._follow(self.leak)
        if self.bound and low < self.bound.lowest:
            self.bound.lowest = low
        still = time - self.moved_at
        if still > self.bar.duration and self.rounds % 16 and self.trend.verdict is Verdict.STABLE:
            return None  # Most processes, most of the time.
        if (
            self.rounds % 2
            and self.trend.verdict is Verdict.STABLE
            and time > 4 * self.bar.duration
        ):
            return None  # One that has settled can wait a bucket.
        if any(map(self._open, self._rises(self.rounds))):
            return AlertKind.LEAK
        self._describe_quiet()
        return None

    def _rises(self, turn: int) -> Iterator[Rise]:
        """Search the windows, shortest first. One twice as long has its turn half as often."""
        floors, bar = self.floors, self.bar
        end, lows = floors.end, floors.lows
        longest = min(floors.span + floors.width / 2, self.horizon)
        shortest = self.bound.shortest_window(lows[-1]) if self.bound else 0.0
        shortest = max(shortest, 2 * (end - self.moved_at))
        octave, every = bar.duration, 1
        while octave <= longest and turn % every == 0:
            if 2 * octave > shortest and lows[-1] - floors.floor(end - 2 * octave) >= bar.growth:
                for window in (octave * stretch for stretch in _WITHIN_OCTAVE):
                    if shortest <= window <= longest and (
                        rise := growth.sustained(floors, window, bar)
                    ):
                        yield rise
            octave, every = 2 * octave, 2 * every
        if (
            every >= 32
            and bar.duration <= 3 * DAY <= longest
            and (rise := growth.day_on_day(floors, bar))
        ):
            yield rise
        # A step counts once it has stayed for a few buckets.
        if len(lows) > MIN_POINTS and self._stepped_lately():
            rise = growth.in_widening_steps(floors, bar)
            if rise and rise.window >= shortest:
                yield rise

    def _stepped_lately(self) -> bool:
        lows = self.floors.lows
        level = min(lows[-4:])
        tall = level - lows[-5] >= max(self.bar.growth, lows[-1] * growth.STEP)
        return tall and level > max(lows[-40:-MIN_POINTS])

    def _open(self, rise: Rise) -> bool:
        floors, end = self.floors, self.floors.end
        onset = self._onset(rise.slope, rise.window, rise.pause)
        if end - rise.idle - onset < self.bar.duration - floors.width / 2:
            return False
        pause = rise.pause if rise.dip < rise.slope * rise.window / growth.CLEAN else 0.0
        base = floors.floor(onset)
        if self.bound and 0 < onset - self.bound.stopped < 3 * DAY:
            # The last one only paused, or was one wave of many. Do not be fooled that way again.
            pause = max(
                pause, (end if self.bound.came_back else onset) / 2 - self.bound.stopped / 2
            )
            base = min(base, self.bound.lowest) if self.bound.came_back else base
        self.leak = leak = Leak(onset, base, rise.window, rise.slope, rise.slope, 0.0, end, pause)
        leak.top, self.bound = leak.floor(floors), None
        self._measure(leak)
        return True

    def _onset(self, slope: float, window: float, pause: float = 0.0) -> float:
        end = self.floors.end
        kept = self.floors.kept_since(end - 6 * window)
        return changepoints.onset(kept, slope, end - window * 0.6, pause, self.bar.growth / 8)

    def _follow(self, leak: Leak) -> AlertKind | None:
        floors = self.floors
        if leak.seems_over(floors):
            rise = next(self._rises(0), None)
            if not rise:
                self.leak, self.bound = None, leak.end(floors)
                self._describe_stable()
                return AlertKind.CLEARED
            # It goes on, but more slowly, from a lower level, or beneath a longer cycle.
            if rise.dip > rise.slope * rise.window / 2:
                leak.window = max(leak.window, rise.window)
            leak.slope, leak.top = rise.slope, leak.floor(floors)
            leak.base = min(leak.base, floors.floor(floors.end - rise.window))
            leak.grew_at, leak.pause = floors.end, 0.0
        if leak.longest_pause > DAY / 4 and self.rounds % 64 == 0:
            self._look_beneath_the_day(leak)
        due = min((floors.end - leak.onset) / 30, max(self.bar.duration, leak.window / 10))
        if floors.end - leak.measured_at >= due:
            self._measure(leak)
        return None

    def _look_beneath_the_day(self, leak: Leak) -> None:
        """A leak that was found on one morning's slope is better measured from day to day."""
        floors = self.floors
        if floors.span < 3 * DAY or not (rise := growth.day_on_day(floors, self.bar)):
            return
        if rise.window > leak.window:
            leak.onset = min(leak.onset, self._onset(rise.slope, rise.window))
            leak.window, leak.base = rise.window, floors.floor(leak.onset)
            leak.top, leak.pause = leak.floor(floors), 0.0
            self._measure(leak)

    def _measure(self, leak: Leak) -> None:
        floors, signal = self.floors, self.signal
        block = max(leak.window / BLOCKS, min(leak.longest_pause, leak.window))
        # In a pause the rate stays as it was: the leak is either still that fast, or over.
        if leak.pause < block:
            found = rate.current(floors, leak.onset, max(leak.window, 4 * block), block)
            if found and found.slope > 0:
                leak.slope, leak.margin = found
        leak.measured_at = floors.end
        age = floors.end - leak.onset
        floor = leak.floor(floors)
        gained = min(floors.lows[-1], floor + leak.slope * leak.window / BLOCKS) - leak.base
        reason = (
            f"grew {signal.format_amount(max(gained, 0))} in {format_duration(age)}, "
            f"at {signal.format_rate(leak.slope)}"
        )
        if leak.pause < leak.patience / 2:
            reason += ", and is not levelling off"
        else:
            reason += f", but not in the last {format_duration(leak.pause)}"
        # That it grows has been shown, however uneven the pace.
        spread = max(leak.slope - leak.margin, 0.0), leak.slope + leak.margin
        onset = self.origin + leak.onset
        self.trend = Trend(
            signal, Verdict.LEAKING, reason, leak.slope, spread, onset, max(gained, 0)
        )

    def _describe_quiet(self) -> None:
        floors, bar, verdict = self.floors, self.bar, self.trend.verdict
        settled = verdict is Verdict.STABLE
        if self.rounds % 2 and floors.span > 2 * bar.duration and verdict is not Verdict.LEARNING:
            return
        lift = floors.lows[-1] - floors.floor(floors.end - bar.duration)
        usual = self.bound and self.bound.is_usual(floors.lows[-1])
        if lift >= bar.growth / 4 and not usual and self._describe_growing():
            return
        if not self.has_seen_enough:
            if verdict is not Verdict.LEARNING:
                self.trend = self._learning()
        elif not settled or self.rounds % 16 == 0:
            self._describe_stable()

    def _describe_growing(self) -> bool:
        floors, signal = self.floors, self.signal
        window = growth.lately(floors, self.bar)
        found = rate.measure(floors, floors.end - window, window / BLOCKS) if window else None
        if not window or not found or found.slope <= 0:
            return False
        if self.trend.onset is None:
            onset = self._onset(found.slope, window)
        else:
            onset = round(self.trend.onset - self.origin, 3)
        gained = floors.lows[-1] - floors.floor(onset)
        reason = (
            f"grew {signal.format_amount(gained)} in {format_duration(floors.end - onset)}; "
            "not yet shown to be sustained"
        )
        onset += self.origin
        self.trend = Trend(signal, Verdict.GROWING, reason, found.slope, found.range, onset, gained)
        return True

    def _describe_stable(self) -> None:
        floors, signal = self.floors, self.signal
        if self.bound and floors.end - self.bound.stopped > self.horizon:
            self.bound = None
        reason = self.bound.describe(signal, floors.end) if self.bound else "no sustained growth"
        span, drift = min(floors.span, self.bar.duration), None
        if floors.end - self.moved_at < span:
            drift = rate.measure(floors, floors.end - span, span / BLOCKS)
        # A slope that cannot be told from none is given as none, so that the text holds still.
        if not drift or abs(drift.slope) <= max(drift.margin, self.bar.growth / span / 16):
            self.trend = self._unless_same(Trend(signal, Verdict.STABLE, reason, 0.0))
        elif (
            reason != self.trend.reason or abs(drift.slope - (self.trend.slope or 0)) > drift.margin
        ):
            self.trend = Trend(signal, Verdict.STABLE, reason, drift.slope, drift.range)

    def _unless_same(self, trend: Trend) -> Trend:
        return self.trend if trend == self.trend else trend

    def _learning(self) -> Trend:
        needs = f"{format_duration(self.bar.duration)} and {MIN_POINTS} samples"
        return Trend(self.signal, Verdict.LEARNING, f"a verdict needs {needs}")
