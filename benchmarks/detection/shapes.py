"""Seeded imitations of how programs use memory, from 45 minutes to weeks."""

import math
from bisect import bisect
from collections.abc import Callable, Iterator
from itertools import accumulate
from random import Random

from memwatchdog.model.sample import Sample
from memwatchdog.model.units import DAY, HOUR, MIB, MINUTE

Shape = Callable[[float], float]
"""Bytes at a time. Some keep state, so each is asked in order of time, once."""
LENGTH_S = 45 * MINUTE


def sampled(
    shape: Shape, length: float, interval: float, base: float = 30 * MIB
) -> Iterator[Sample]:
    for index in range(int(length / interval) + 1):
        time = round(index * interval, 3)
        yield Sample(time, anon_bytes=int(base + shape(time)) // 4096 * 4096)


def total(*shapes: Shape) -> Shape:
    return lambda time: sum(shape(time) for shape in shapes)


def ramp(rate: float, start: float = 0, end: float = math.inf) -> Shape:
    return lambda time: rate * (min(max(time, start), end) - start)


def steps(times: list[float], sizes: list[float]) -> Shape:
    levels = list(accumulate(sizes, initial=0.0))
    return lambda time: levels[bisect(times, time)]


def stairs(rate: float, tread: float) -> Shape:
    return lambda time: rate * tread * (time // tread)


def lumps(rng: Random, rate: float, wait: float) -> Shape:
    times = list(accumulate(rng.expovariate(1 / wait) for _ in range(int(3 * LENGTH_S / wait))))
    return steps(times, [rate * wait] * len(times))


def bursts(rng: Random, rate: float, cycle: float, length: float = 2 * LENGTH_S) -> Shape:
    starts = accumulate(rng.uniform(0.4, 1.6) * cycle for _ in range(int(length / cycle)))
    times, lengths = zip(*((at, rng.uniform(0.1, 0.4) * cycle) for at in starts), strict=True)
    before = list(accumulate(lengths, initial=0.0))

    def shape(time: float) -> float:
        last = bisect(times, time) - 1
        return (
            4 * rate * (before[last] + min(time - times[last], lengths[last])) if last >= 0 else 0
        )

    return shape


def enlarging(rate: float, first: float, factor: float) -> Shape:
    times = [first * factor**power for power in range(40)]
    return steps(times, [rate * time * (1 - 1 / factor) for time in times])


def fill(size: float, pace: float) -> Shape:
    return lambda time: size * (1 - math.exp(-time / pace))


def wave(height: float, period: float, phase: float = 0) -> Shape:
    return lambda time: height / 2 * (1 - math.cos(2 * math.pi * (time / period + phase)))


def teeth(rng: Random, height: float, period: float, busy: float = 1, vary: float = 0) -> Shape:
    """A collector's sawtooth, or with `busy` below one, a batch job."""
    scales = [1 + rng.uniform(-vary, vary) for _ in range(101)]

    def shape(time: float) -> float:
        tooth, phase = divmod(time / period, 1)
        return height * scales[int(tooth) % 101] * phase / busy if phase < busy else 0

    return shape


def walk(rng: Random, deviation: float, memory: float) -> Shape:
    """A load that drifts at random, and forgets where it was in `memory` seconds."""
    level, last = rng.gauss(0, 1), 0.0

    def shape(time: float) -> float:
        nonlocal level, last
        kept = math.exp((last - time) / memory)
        level, last = level * kept + rng.gauss(0, math.sqrt(1 - kept**2)), time
        return deviation * (4 + level)

    return shape


def creep(rng: Random, size: float) -> Shape:
    """An allocator's high-water mark: small steps, ever rarer."""
    times = sorted(10 * (LENGTH_S / 10) ** rng.random() for _ in range(40))
    return steps(times, [rng.expovariate(40 / size) for _ in times])


def office_hours(height: float, phase: float = 0) -> Shape:
    """Up all morning, level all afternoon, down all evening, and quieter at weekends."""

    def shape(time: float) -> float:
        day, hour = divmod(time / HOUR + 24 * phase, 24)
        busy = max(0, min((hour - 7) / 4, 1, (22 - hour) / 4))
        return height * busy * (0.3 if day % 7 >= 5 else 1)

    return shape


def healthy(rng: Random) -> dict[str, Shape]:
    u, size = rng.uniform, rng.uniform(20, 100) * MIB
    when = u(0, 1800)
    return {
        "straight fill": ramp(size / 600, when, when + u(120, 780)),
        "straight fill, sawtooth": total(
            ramp(size / 600, 0, u(120, 720)), teeth(rng, size / 3, u(30, 150))
        ),
        "cache": fill(size, u(100, 1200)),
        "cache, noise": total(fill(size, u(100, 600)), walk(rng, size / 50, 20)),
        "logarithm": lambda time: size * math.log1p(time / 60) / 4,
        "steps": total(
            steps(sorted(u(0, LENGTH_S) for _ in range(3)), [u(0.2, 1) * size for _ in range(3)]),
            creep(rng, MIB),
        ),
        "creep": creep(rng, u(1, 6) * MIB),
        "batch": teeth(rng, size, u(100, 800), u(0.3, 0.9), 0.3),
        "wave": total(wave(size, u(200, 1500), u(0, 1)), walk(rng, size / 40, 10)),
        "quick walk": walk(rng, size / 8, u(10, 100)),
        "slow walk": walk(rng, size / 8, u(100, 600)),
    }


def leaking(rng: Random) -> dict[str, tuple[Shape, float, float | None]]:
    """Return each shape with its onset, and its rate if that is steady."""
    u, rate = rng.uniform, rng.uniform(5e3, 5e4)
    leak, late, grown = ramp(rate), u(300, 1400), rate * LENGTH_S
    return {
        "slow": (ramp(rate / 15), 0, rate / 15),
        "late": (total(ramp(rate, late), creep(rng, MIB / 2)), late, rate),
        "after a fill": (total(ramp(20 * rate, 0, 300), ramp(rate, 300)), 300, rate),
        "over a cache": (total(leak, fill(grown * u(1, 4), u(60, 240))), 0, rate),
        "with a step": (total(leak, steps([u(200, 2400)], [grown * u(0.5, 5)])), 0, rate),
        "speeding up": (lambda time: grown * (time / LENGTH_S) ** 2, 0, None),
        "stairs": (stairs(rate, u(60, 400)), 0, rate),
        "lumps": (lumps(rng, rate, u(30, 150)), 0, None),
        "bursts": (bursts(rng, rate, u(100, 300)), 0, None),
        "enlarging": (enlarging(rate, u(10, 20), u(1.3, 2)), 0, None),
        "under a sawtooth": (
            total(leak, teeth(rng, grown * u(0.3, 4), u(30, 300), 1, 0.3)),
            0,
            rate,
        ),
        "under a batch": (total(leak, teeth(rng, grown * u(1, 6), u(100, 400), 0.5, 0.3)), 0, rate),
        "under a wave": (
            total(leak, wave(grown * u(0.5, 1.5), u(200, 480), u(0, 1)), walk(rng, grown / 40, 10)),
            0,
            rate,
        ),
        "under a walk": (total(leak, walk(rng, grown * u(0.05, 0.15), u(10, 60))), 0, None),
        "under tall, ragged peaks": (
            total(leak, teeth(rng, grown * u(2, 5), u(40, 120), 1, 0.3), walk(rng, grown / 30, 60)),
            0,
            None,
        ),
    }


def healthy_for_weeks(rng: Random) -> dict[str, Shape]:
    u, size = rng.uniform, rng.uniform(50, 300) * MIB
    return {
        "daily wave": total(wave(size, DAY, u(0, 1)), walk(rng, size * u(0, 0.02), 300)),
        "office hours": total(office_hours(size, u(0, 1)), walk(rng, size * u(0, 0.02), 300)),
        "nightly batch": teeth(rng, size, DAY, 0.1, 0.15),
        "hourly flush": teeth(rng, size, HOUR, 1, 0.1),
        "endless walk": walk(rng, size / 8, u(30, 600)),
    }


def leaking_for_weeks(rng: Random) -> dict[str, Shape]:
    u, size = rng.uniform, rng.uniform(50, 300) * MIB
    leak = total(ramp(size * u(0.05, 0.3) / DAY), walk(rng, size * u(0, 0.01), 300))
    return {
        "400 KiB an hour, in noise": total(
            ramp(400 * 1024 / HOUR), walk(rng, u(0.1, 1) * MIB, 120)
        ),
        "under a daily wave": total(leak, wave(size, DAY, u(0, 1))),
        "under office hours": total(ramp(size * u(0.05, 0.3) / DAY), office_hours(size, u(0, 1))),
        "only by day": total(
            *(ramp(size / DAY, day * DAY, (day + 0.4) * DAY) for day in range(15))
        ),
    }
