"""Whether one trailing window shows a leak. docs/detection.md gives the reason for each rule."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from memwatchdog.analysis import stats
from memwatchdog.analysis.floors import Floors, Points
from memwatchdog.analysis.rate import troughs
from memwatchdog.model.units import DAY

BLOCKS = 5
MIN_POINTS = 8
STRAIGHT = 0.06
"""Troughs within this share of the growth of one line are not there by chance."""
CLEAN = 8
"""Nor is growth of this many times the deepest dip."""
STEP = 0.02
"""A rise of this share of the whole, within one bucket, is part of a step."""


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
    idle: float = 0.0
    """How long ago it last grew."""


def sustained(floors: Floors, window: float, bar: Bar) -> Rise | None:
    """Return the rise over the last `window` seconds, if every rule takes it for a leak."""
    start = floors.end - window
    levels = _rising_floors(floors, start, BLOCKS, bar.growth * (BLOCKS - 1) / BLOCKS)
    if not levels or len(floors.times) - floors.index(start) < MIN_POINTS:
        return None
    rough = (levels[-1] - levels[0]) / window * BLOCKS / (BLOCKS - 1)
    # Samples miss a sawtooth's trough by a margin that can drift as steadily as a leak.
    if rough * window < 1.5 * floors.stride_since(start):
        return None
    points = troughs(floors, start, BLOCKS, rough)
    slope, _, residuals = stats.least_squares(points)
    growth = slope * window
    if min(growth, floors.lows[-1] - levels[0]) < bar.growth:
        return None
    if not _keeps_pace([growth / BLOCKS + after - before for before, after in pairwise(residuals)]):
        return None
    kept = floors.kept_since(start)
    unevenness = _unevenness(kept, points.times[-1], slope) / growth
    if unevenness > 0.5 * min(growth / max(levels[-1], bar.small_size), 1) ** 0.6:
        return None
    rise = Rise(window, slope, floors.deepest_dip(start), *_pauses(kept, slope / 4))
    if growth > CLEAN * rise.dip:
        if rise.idle > rise.pause + floors.width / 2:
            return None
        if unevenness < STRAIGHT:
            return rise
    elif window < 1.15 * bar.duration or not _beats_noise(floors, rise):
        return None
    return None if _has_fallen_as_far(floors, window, growth) else rise


def day_on_day(floors: Floors, bar: Bar) -> Rise | None:
    """Return a rise beneath a daily cycle: for three days, troughs and peaks rose alike."""
    start = floors.end - 3 * DAY
    levels = _rising_floors(floors, start, 3, bar.growth)
    if not levels or len(floors.times) - floors.index(start) < 3 * BLOCKS:
        return None
    slope = (levels[-1] - levels[0]) / (2 * DAY)
    peaks = [max(floors.highs[a:b]) for a, b in pairwise(floors.edges(start, floors.end, 3))]
    gains = [after - before for row in (levels, peaks) for before, after in pairwise(row)]
    growth, dip = 3 * DAY * slope, floors.deepest_dip(start)
    if min(gains) < 0.6 * max(gains) or dip < growth / CLEAN or growth < levels[-1] / 50:
        return None
    return None if _has_fallen_as_far(floors, 5 * DAY, growth) else Rise(5 * DAY, slope, dip, 0.0)


def _beats_noise(floors: Floors, rise: Rise) -> bool:
    """The thresholds are high because many windows are tried, and loads wander."""
    start, tall = floors.end - rise.window, rise.dip > rise.slope * rise.window / 2
    # Beneath regular waves, the troughs lie on a line. Fewer of them must lie closer to it.
    for count, errors in ((8, 18), (BLOCKS, 30))[: 1 + tall]:
        points = troughs(floors, start, count, rise.slope)
        along, error, _ = stats.least_squares(points)
        if len(points.times) == count and along > errors * error:
            return True
    # In quick random noise, the whole series does.
    points = floors.evenly_since(start)
    if len(points.times) < MIN_POINTS:
        return False
    along, error, alike = stats.slope_in_noise(points)
    return along > 7 * error and alike < 0.65


def in_widening_steps(floors: Floors, bar: Bar) -> Rise | None:
    """Return the rise of a table or a heap that has just been enlarged yet again.

    Its steps get too rare for any window, but each is as large as the wait for it was long.
    """
    steps = _last_steps(floors, 4, bar.growth)
    if len(steps.times) < 4 or steps.times[-1] - steps.times[0] < bar.duration:
        return None
    waits = [after - before for before, after in pairwise(steps.times)]
    rates = stats.rates(steps)
    if any(after < 0.85 * before for before, after in pairwise(waits)) or waits[-1] > 3 * waits[-2]:
        return None
    # The first of them may still hold some warm-up, so it is given more room.
    if min(rates[1:]) < 0.6 * max(rates[1:]) or min(rates) < 0.4 * max(rates):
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
        if not levels or floors.lows[-1] <= levels[-1]:
            continue
        gained, noise = levels[-1] - levels[0], floors.deepest_dip(floors.end - 2 * bar.duration)
        if gained > max(noise, levels[0] / 200 * window / bar.duration):
            return window
    return None


def _rising_floors(floors: Floors, start: float, count: int, least: float) -> list[float] | None:
    """Return the blocks' floors if each is a fair share above the one before."""
    lows, levels = floors.lows, [float("inf")]
    # Most windows fail this, at a third of the cost: the lowest point is in the first block.
    first, second = floors.index(start), floors.index(start + (floors.end - start) / count)
    if first == second or min(lows[first:second]) >= min(lows[second:]):
        return None
    for last, first in pairwise(reversed(floors.edges(start, floors.end, count))):
        if first == last or (level := min(lows[first:last])) >= levels[-1]:
            return None
        levels.append(level)
    levels = levels[:0:-1]
    total = levels[-1] - levels[0]
    smallest = min(after - before for before, after in pairwise(levels))
    return levels if total >= least and smallest >= 0.15 * total / (count - 1) else None


def _keeps_pace(gains: Sequence[float]) -> bool:
    """A cache fills ever more slowly. The smoother the curve, the less it takes to show that."""
    early, late = sum(gains[:2]), sum(gains[-2:])
    if late < 0.7 * early or gains[-1] < sum(gains) / len(gains) / 2:
        return False
    steadily_less = all(after < before for before, after in pairwise(gains))
    return not steadily_less or gains[-1] > 0.85 * gains[0]


def _unevenness(kept: Points, until: float, slope: float) -> float:
    """Return how far from a line the growth strays, just before each of its rises."""
    offsets = [
        value - slope * time
        for time, (value, following) in zip(kept.times, pairwise(kept.values), strict=False)
        if following > value and time <= until
    ]
    return max(offsets) - min(offsets) if offsets else math.inf


def _pauses(kept: Points, least_slope: float) -> tuple[float, float]:
    """Return the longest wait between two gains, and the wait that is going on."""
    gains = [kept.times[0]]
    level = kept.values[0]
    for time, value in zip(*kept, strict=True):
        if value - level > least_slope * (time - gains[-1]):
            gains.append(time)
            level = value
    longest = max((after - before for before, after in pairwise(gains[1:])), default=0.0)
    return longest, kept.times[-1] - gains[-1]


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
    # A sample may catch a table between its old size and its new one: ignore a lone low bucket.
    held = [lows[0], *map(max, lows[1:], map(min, lows, lows[2:])), lows[-1]]
    kept = list(accumulate(reversed(held), min))[::-1]
    runs: list[list[int]] = []  # A step may take a few buckets, as new heap is touched.
    for index, (before, after) in enumerate(pairwise(kept), 1):
        if after - before >= least and after - before >= after * STEP:
            if runs and index - runs[-1][1] <= 2:
                runs[-1][1] = index
            else:
                runs.append([index, index])
    steps, enough = Points([], []), 0.0
    for first, last in reversed(runs):
        size = kept[last] - kept[first - 1]
        if size >= enough and first > 1 and len(steps.times) < count:  # Not the start-up.
            steps.times.insert(0, (times[first] + times[last]) / 2)
            steps.values.insert(0, kept[last])
            enough = size / 4
    return steps
