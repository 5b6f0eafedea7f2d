"""Whether one trailing window shows a leak. docs/detection.md gives the reason for each rule."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from memwatchdog.analysis import stats
from memwatchdog.analysis.floors import Floors, Points
from memwatchdog.analysis.rate import troughs

BLOCKS = 5
MIN_POINTS = 8
STRAIGHT = 0.03
"""Troughs within this share of the growth of one line are not there by chance."""
CLEAN = 8
"""Nor is growth of this many times the deepest dip."""
SIGNIFICANT = 7.5
"""Nor is a slope of this many standard errors. It is high because many windows are tried."""


class Bar(NamedTuple):
    """What growth has to reach, for one signal."""

    duration: float
    growth: float
    small_size: float
    """Growth is weighed against the process's size, or this if that is less."""


class Rise(NamedTuple):
    window: float
    slope: float
    dip: float
    pause: float
    """The longest that it went without growing."""


def sustained(floors: Floors, window: float, bar: Bar) -> Rise | None:
    """Return the rise over the last `window` seconds, if every rule takes it for a leak."""
    start = floors.end - window
    levels = _rising_floors(floors, start, BLOCKS, bar.growth * (BLOCKS - 1) / BLOCKS)
    if not levels or len(floors.times) - floors.index(start) < MIN_POINTS:
        return None
    rough = (levels[-1] - levels[0]) / window * BLOCKS / (BLOCKS - 1)
    points = troughs(floors, start, BLOCKS, rough)
    slope, _, residuals = stats.least_squares(points)
    growth = slope * window
    if min(growth, floors.lows[-1] - levels[0]) < bar.growth:
        return None
    unevenness = (max(residuals) - min(residuals)) / growth
    share = growth / max(levels[-1], bar.small_size)
    if unevenness > min(0.25, STRAIGHT + 2 * share) or _is_slowing(points, levels):
        return None
    dip = floors.deepest_dip(start)
    clean, straight = growth > CLEAN * dip, unevenness < STRAIGHT
    pause, latest_pause = _pauses(floors.since(start), rough / 4)
    if clean:
        if latest_pause > 1.25 * pause + floors.width / 2:
            return None
    elif window < 1.15 * bar.duration:  # The last block's floor may lie at its very start.
        return None
    elif not straight and stats.trend_score(floors.evenly_since(start)) < SIGNIFICANT:
        return None
    if not (clean and straight) and _has_fallen_as_far(floors, window, growth):
        return None
    return Rise(window, slope, dip, pause)


def in_widening_steps(floors: Floors, bar: Bar) -> Rise | None:
    """Return the rise of a table or a heap that has just been enlarged yet again.

    Its steps get too rare for any window, but each is as large as the wait for it was long.
    """
    steps = _last_steps(floors, 4, bar.growth)
    if len(steps.times) < 4 or steps.times[-1] - steps.times[0] < bar.duration:
        return None
    waits = [after - before for before, after in pairwise(steps.times)]
    rates = stats.rates(steps)
    if waits != sorted(waits) or waits[-1] > 3 * waits[-2] or min(rates) < 0.6 * max(rates):
        return None
    window, growth = floors.end - steps.times[0], steps.values[-1] - steps.values[0]
    if growth < steps.values[-1] / 10 or _has_fallen_as_far(floors, window, growth):
        return None
    return Rise(window, growth / sum(waits), 0.0, waits[-1])


def lately(floors: Floors, bar: Bar) -> float | None:
    """Return the length of a recent window in which the floor rose clear of the noise."""
    for window in (min(floors.span, bar.duration / 3), min(floors.span, bar.duration)):
        start = floors.end - window
        levels = _rising_floors(floors, start, 3, bar.growth * window / bar.duration / 2)
        if levels and levels[-1] - levels[0] > floors.deepest_dip(floors.end - 2 * bar.duration):
            return window
    return None


def _rising_floors(floors: Floors, start: float, count: int, least: float) -> list[float] | None:
    """Return the blocks' floors if each is a fair share above the one before."""
    lows, levels = floors.lows, [float("inf")]
    for last, first in pairwise(reversed(floors.edges(start, floors.end, count))):
        if first == last or (level := min(lows[first:last])) >= levels[-1]:
            return None
        levels.append(level)
    levels = levels[:0:-1]
    total = levels[-1] - levels[0]
    smallest = min(after - before for before, after in pairwise(levels))
    return levels if total >= least and smallest >= 0.15 * total / (count - 1) else None


def _is_slowing(points: Points, levels: Sequence[float]) -> bool:
    """A cache fills ever more slowly. The smoother the curve, the less it takes to show that."""
    if levels[-1] - levels[2] < (levels[2] - levels[0]) / 2:
        return True
    rates = stats.rates(points)
    steadily = all(after < before for before, after in pairwise(rates))
    return steadily and rates[-1] < 0.85 * rates[0]


def _pauses(points: Points, least_slope: float) -> tuple[float, float]:
    """Return the longest wait for growth that has ended, and the one that is going on."""
    longest, since, level = 0.0, points.times[0], points.values[0]
    for time, value in zip(*points, strict=True):
        if value - level > least_slope * (time - since):
            longest, since, level = max(longest, time - since), time, value
    return longest, points.times[-1] - since


def _has_fallen_as_far(floors: Floors, window: float, growth: float) -> bool:
    """Whether the floor has, twice before, given back about as much as it has now gained."""
    start = max(floors.times[0], floors.end - 24 * window)
    count = max(1, round((floors.end - start) / window * BLOCKS))
    falls, top, bottom = 0, -float("inf"), None
    for level in floors.block_floors(start, floors.end, count).values:
        if bottom is None:
            top = max(top, level)
            if top - level > growth / 2:
                falls, bottom = falls + 1, level
        elif level - bottom > growth / 2:
            top, bottom = level, None
        else:
            bottom = min(bottom, level)
    return falls >= 2


def _last_steps(floors: Floors, count: int, least: float) -> Points:
    """Return the time of each of the last steps that stayed, and the floor after it."""
    times, lows = floors.times, floors.lows
    steps, level, top = Points([], []), lows[-1], lows[-1]
    for index in range(len(times) - 1, 1, -1):
        # Two buckets at a time, since a step may straddle an edge.
        level = min(level, lows[index])
        size = level - min(lows[index - 2], lows[index - 1])
        if size >= least and level > lows[index - 1] + size / 3 and level <= top:
            steps.times.insert(0, times[index])
            steps.values.insert(0, level)
            if len(steps.times) == count:
                break
            least, top = max(least, size / 4), level - size * 0.9
    return steps
