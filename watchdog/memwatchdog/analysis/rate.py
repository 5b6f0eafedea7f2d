"""How fast a floor rises, and how sure that is."""

from itertools import accumulate, pairwise
from typing import NamedTuple

from memwatchdog.analysis import stats
from memwatchdog.analysis.floors import Floors, Points

MAX_BLOCKS = 12


class Rate(NamedTuple):
    slope: float
    margin: float
    """Half the width of the 95% interval."""

    @property
    def range(self) -> tuple[float, float]:
        return self.slope - self.margin, self.slope + self.margin


def troughs(floors: Floors, start: float, count: int, slope: float) -> Points:
    """Return each block's lowest point once `slope` is taken out.

    For a steady leak these lie on a line, whether it comes as a ramp, as stairs, or under waves.
    """
    found = Points([], [])
    for first, last in pairwise(floors.edges(start, floors.end, count)):
        block = zip(floors.times[first:last], floors.lows[first:last], strict=True)
        if first < last:
            _, time, low = min((low - slope * time, time, low) for time, low in block)
            found.times.append(time)
            found.values.append(low)
    return found


def measure(floors: Floors, start: float, block: float) -> Rate | None:
    """Return the rate since `start`, from the troughs of blocks at least `block` long."""
    count = min(MAX_BLOCKS, max(3, round((floors.end - start) / block)))
    rough = floors.block_floors(start, floors.end, count)
    if len(rough.times) < 3:
        return None
    points = troughs(floors, start, count, stats.theil_sen(_without_steps(rough)))
    points = _without_steps(points)
    slope = stats.theil_sen(points)
    # Judged by what each block adds, since what a burst leaks stays in every later point.
    length = (points.times[-1] - points.times[0]) / (len(points.times) - 1)
    extra = [
        v1 - v0 - slope * (t1 - t0) for (t0, v0), (t1, v1) in pairwise(zip(*points, strict=True))
    ]
    rate = Rate(slope, stats.margin_of_mean(extra) / length)
    if rate.margin > abs(slope) / 4 and len((evenly := floors.evenly_since(start)).times) >= 16:
        # In quick noise a dozen troughs say less than all the buckets do.
        slope, error, alike = stats.slope_in_noise(evenly)
        if alike < 0.65 and 2.2 * error < rate.margin:
            rate = Rate(slope, 2.2 * error)
    # Times are known to a bucket, and troughs to a stride.
    blur = max(abs(rate.slope) * floors.width, floors.stride_since(start)) / (floors.end - start)
    return Rate(rate.slope, max(rate.margin, blur))


def current(floors: Floors, onset: float, window: float, block: float) -> Rate | None:
    """Return the rate over the longest stretch since `onset` that agrees with all shorter ones."""
    rate, age = None, floors.end - onset
    low, high = -float("inf"), float("inf")
    while True:
        span = age if window * 1.5 > age else window
        if longer := measure(floors, floors.end - span, block):
            if not low <= longer.slope <= high:
                return rate
            rate, slack = longer, longer.margin + abs(longer.slope) / 20
            low, high = max(low, rate.slope - slack), min(high, rate.slope + slack)
        if span == age:
            return rate
        window *= 3


def _without_steps(points: Points) -> Points:
    """Take out level shifts: changes that dwarf both the usual one and the next largest."""
    rises = [after - before for before, after in pairwise(points.values)]
    if len(rises) < 4:
        return points
    usual = stats.median(stats.rates(points))
    expected = [usual * (after - before) for before, after in pairwise(points.times)]
    surprises = [abs(rise - guess) for rise, guess in zip(rises, expected, strict=True)]
    bound = 5 * sorted(surprises)[-2 - len(rises) // 8] + abs(stats.median(rises))
    kept = (
        guess if surprise > bound else rise
        for rise, guess, surprise in zip(rises, expected, surprises, strict=True)
    )
    return Points(points.times, list(accumulate(kept, initial=points.values[0])))
