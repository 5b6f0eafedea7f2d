"""Cuts a series into straight pieces, and says whether each cut is a step or a bend."""

import math
from itertools import accumulate, pairwise
from typing import NamedTuple

from memwatchdog.analysis.floors import Points
from memwatchdog.model.verdict import ChangePoint

MAX_CUTS = 12
SHORTEST = 2
WORTH_A_CUT = 0.75
"""Each cut must shrink the squared error to this share. Memory's noise is so correlated that the
usual penalties, which assume it is not, would cut at every wave."""


class Piece(NamedTuple):
    start: float
    end: float
    level: float
    """The fitted value at `start`."""
    slope: float
    points: int

    def at(self, time: float) -> float:
        return self.level + self.slope * (time - self.start)


class _Sums:
    """Running sums, from which a line is fitted to any stretch in constant time."""

    def __init__(self, points: Points) -> None:
        self.points = points
        # Measured from the newest point, where buckets are closest, to keep precision there.
        times = [time - points.times[-1] for time in points.times]
        values = [value - points.values[-1] for value in points.values]
        pairs = list(zip(times, values, strict=True))[::-1]
        terms = zip(*((t, v, t * t, t * v, v * v) for t, v in pairs), strict=True)
        self.sums = list(zip(*(accumulate(term, initial=0.0) for term in terms), strict=True))[::-1]

    def fit(self, first: int, last: int) -> tuple[float, float, float, float]:
        """Return the squared error, the slope, and the mean time and value."""
        (t1, v1, tt1, tv1, vv1), (t0, v0, tt0, tv0, vv0) = self.sums[first], self.sums[last]
        count, t, v = last - first, t1 - t0, v1 - v0
        spread, together = tt1 - tt0 - t * t / count, tv1 - tv0 - t * v / count
        slope = together / spread if spread > 0 else 0.0
        return max(0.0, vv1 - vv0 - v * v / count - slope * together), slope, t / count, v / count

    def error(self, first: int, last: int) -> float:
        return self.fit(first, last)[0]

    def best_cut(self, first: int, last: int) -> tuple[float, int]:
        """Return how much error the best single cut saves, and where it is."""
        fit, places = self.fit, range(first + SHORTEST, last - SHORTEST + 1)
        if not places:
            return 0.0, first
        error, cut = min((fit(first, cut)[0] + fit(cut, last)[0], cut) for cut in places)
        return self.error(first, last) - error, cut

    def piece(self, first: int, last: int) -> Piece:
        times, values = self.points
        _, slope, time, value = self.fit(first, last)
        level = values[-1] + value + slope * (times[first] - times[-1] - time)
        return Piece(times[first], times[last - 1], level, slope, last - first)


def segment(points: Points, tolerance: float) -> list[Piece]:
    """Return the straight pieces of a series, ignoring wiggles of about `tolerance`.

    Cuts greedily until there are too many, then takes back the least useful one at a time,
    settling its neighbours anew, and keeps the best trade of error against cuts.
    """
    sums, count = _Sums(points), len(points.times)
    negligible = count * tolerance**2
    edges = _cut_greedily(sums, count, negligible)
    choices = []
    while True:
        error = sum(sums.error(*stretch) for stretch in pairwise(edges))
        choices.append(((error + negligible) / WORTH_A_CUT ** len(edges), edges.copy()))
        if len(edges) == 2:
            return [sums.piece(*stretch) for stretch in pairwise(min(choices)[1])]
        _take_back_a_cut(sums, edges)


def _cut_greedily(sums: _Sums, count: int, negligible: float) -> list[int]:
    offers = {(0, count): sums.best_cut(0, count)}
    while len(offers) <= MAX_CUTS:
        first, last = max(offers, key=offers.__getitem__)
        saving, cut = offers[first, last]
        if saving <= negligible / 16:
            break
        del offers[first, last]
        offers[first, cut], offers[cut, last] = sums.best_cut(first, cut), sums.best_cut(cut, last)
    return [*sorted(first for first, _ in offers), count]


def _take_back_a_cut(sums: _Sums, edges: list[int]) -> None:
    def loss(place: int) -> float:
        first, cut, last = edges[place - 1 : place + 2]
        return sums.error(first, last) - sums.error(first, cut) - sums.error(cut, last)

    gone = min(range(1, len(edges) - 1), key=loss)
    del edges[gone]
    for place in (gone - 1, gone):
        if 0 < place < len(edges) - 1:
            edges[place] = sums.best_cut(edges[place - 1], edges[place + 1])[1]


def changes(pieces: list[Piece], tolerance: float, briefest: float) -> list[ChangePoint]:
    """Name what happens between pieces. A step and a bend at one time give one of each."""
    found = []
    # A piece of a few points is the riser of a step, or a spike, and has no slope worth the name.
    # The oldest has few points however long it is, since its buckets have been merged.
    lasting = (p for p in pieces if p.points > 3 or (p is pieces[0] and p.end - p.start > briefest))
    for before, after in pairwise(lasting):
        bend, between = after.slope - before.slope, after.start - before.end
        step = after.level - before.at(after.start)
        # How far the bend carries the series from its old line, within the shorter piece.
        reach = abs(bend) * min(before.end - before.start, after.end - after.start)
        # Two lines that cross between the pieces are apart at the later one's start.
        stepped = abs(step) - abs(bend) * between > max(tolerance, reach / 4)
        if stepped:
            risers = (piece for piece in pieces if before.end < piece.start < after.start)
            halfway = (p for p in risers if (p.at(p.end) - before.at(p.end)) / step > 0.5)
            found.append(ChangePoint(next(halfway, after).start, "level", step))
        steeper = max(abs(before.slope), abs(after.slope))
        if reach > max(tolerance, abs(step) / 4) and abs(bend) > steeper / 4:
            found.append(ChangePoint(after.start, "slope", bend))
    return found


def onset(points: Points, slope: float, known_from: float, pause: float, tolerance: float) -> float:
    """Return when growth at about `slope` began.

    It is certain from `known_from` on, and is known to rest for as long as `pause`.
    """
    pieces = segment(points, tolerance)
    first = pieces.pop()
    for piece in reversed(pieces):
        # Measured to where the growth is known to start, so that a stair counts like a ramp.
        overall = (first.level - piece.level) / (first.start - piece.start)
        alike = any(slope / 3 < rate < slope * 3 for rate in (overall, piece.slope))
        if alike or first.start > known_from:
            first = piece
        elif first.start - piece.start > 2 * pause:
            break
    if first.slope > slope / 2 or first.end - first.start < 1.5 * pause:
        return first.start
    start = first.start
    # Noise hid the bend. Page's estimate: the growth began where the
    # series was furthest below a line of half its slope.
    lowest, latest = math.inf, start
    for time, value in zip(*points, strict=True):
        if start <= time <= known_from and value - time * slope / 2 < lowest:
            lowest, latest = value - time * slope / 2, time
    return latest
