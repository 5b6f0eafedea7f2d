"""A leak from its alert to its end, and what is remembered of it afterwards."""

from dataclasses import dataclass

from memwatchdog.analysis.floors import Floors
from memwatchdog.analysis.growth import BLOCKS
from memwatchdog.model.sample import Signal
from memwatchdog.model.units import DAY, format_duration


@dataclass(slots=True)
class Leak:
    onset: float
    base: float
    """The floor at the onset."""
    window: float
    """The time scale on which it shows."""
    slope: float
    margin: float
    top: float
    """The floor when it last made headway."""
    grew_at: float
    longest_pause: float
    pause: float = 0.0
    measured_at: float = 0.0

    @property
    def patience(self) -> float:
        """How long a pause may be before it counts as the end."""
        earned = min((self.grew_at - self.onset) / 3, DAY)
        return max(1.2 * self.window, 2.5 * self.longest_pause, earned)

    def floor(self, floors: Floors) -> float:
        return floors.floor(floors.end - self.window / BLOCKS)

    def seems_over(self, floors: Floors) -> bool:
        """Take in the newest bucket."""
        floor, gained = self.floor(floors), self.top - self.base
        # A gap in the data is no evidence that growth has stopped.
        self.pause += min(floors.times[-1] - floors.times[-2], self.window / 4)
        if floor - self.top > self.slope * self.pause / 8:
            self.longest_pause = max(self.longest_pause, self.pause)
            self.top, self.grew_at, self.pause = floor, floors.end, 0.0
            return False
        # It has to stay down: a program that frees everything on its way out has still leaked.
        stays_down = max(floors.lows[-4:]) < self.base + gained / 4
        given_back = stays_down and abs(floor - self.base) < gained / 8
        return given_back or self.pause > self.patience

    def end(self, floors: Floors) -> "Bound":
        points = floors.since(self.onset)
        top = max(self.top, self.floor(floors))
        nearly = top - (top - self.base) / 200
        reached = (time for time, low in zip(*points, strict=True) if low >= nearly)
        stopped = min(next(reached, self.grew_at), self.grew_at)
        return Bound(self.onset, self.base, stopped, top, self.floor(floors))


@dataclass(slots=True)
class Bound:
    """Growth that ended."""

    onset: float
    base: float
    stopped: float
    top: float
    lowest: float
    """The lowest floor since."""

    @property
    def came_back(self) -> bool:
        return self.top - self.lowest > (self.top - self.base) / 2

    def is_usual(self, level: float) -> bool:
        return self.came_back and level < self.top + (self.top - self.lowest) / 8

    def shortest_window(self, level: float) -> float:
        """What rose and fell once will again: only a new height or a longer view says more."""
        if self.came_back and level < self.top + (self.top - self.lowest) * 0.75:
            return max(2 * (self.stopped - self.onset), 1.5 * DAY)
        return 0.0

    def describe(self, signal: Signal, now: float) -> str:
        amount = signal.format_amount(self.top - self.base)
        grew = f"bounded: grew {amount} in {format_duration(self.stopped - self.onset)}"
        if self.came_back:
            return f"{grew}, then gave it back"
        return f"{grew}, then flat for {format_duration(_coarsely(now - self.stopped))}"


def _coarsely(seconds: float) -> float:
    """Round down to a round figure, so that the text seldom changes."""
    steps = (DAY, 3600, 300, 60, 5, 1)
    return next((seconds // step * step for step in steps if seconds >= 2 * step), seconds)
