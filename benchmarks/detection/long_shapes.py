"""Seeded imitations for the second stage and for days: fills that end, slow curves, ageing."""

import math
from itertools import accumulate
from random import Random

from benchmarks.detection import shapes
from benchmarks.detection.shapes import Shape, creep, fill, ramp, stairs, steps, teeth, total, walk
from memwatchdog.model.units import DAY, HOUR, MIB, MINUTE


def fills(rng: Random) -> dict[str, tuple[Shape, float]]:
    """Return programs that grow for longer than `min_duration` and then stop, with that time."""
    u, size = rng.uniform, rng.uniform(20, 100) * MIB
    end = u(20, 32) * MINUTE
    rate = size / end
    straight, slabs = ramp(rate, 0, end), stairs(rate, u(60, 200))
    found = {
        "long fill": straight,
        "long fill, then a step": total(
            straight, steps([end + u(2, 20) * MINUTE], [size * u(0.03, 0.2)])
        ),
        "long fill, then creep": total(straight, creep(rng, size / 20)),
        "long fill in slabs": lambda time: slabs(min(time, end)),
        "long fill, sawtooth": total(straight, teeth(rng, size * u(0.1, 0.6), u(30, 200), 1, 0.3)),
        "long fill, noise": total(straight, walk(rng, size * u(0.01, 0.04), 30)),
        "load that rises and falls": total(
            straight, ramp(-rate * u(0.5, 1), end, 2 * end), walk(rng, size / 50, 20)
        ),
    }
    found["load that ends at once"] = total(straight, steps([end], [-size]))
    return {name: (shape, end) for name, shape in found.items()}


def slowing(rng: Random) -> dict[str, Shape]:
    """Return programs that never quite stop growing."""
    u, size = rng.uniform, rng.uniform(20, 100) * MIB
    half_life, knee, slab = u(8, 20) * MINUTE, u(1, 10) * MINUTE, size / 60
    cache = fill(size, half_life / math.log(2))
    return {
        "slow cache": cache,
        "slow cache in slabs": lambda time: cache(time) // slab * slab,
        "slow cache, sawtooth": total(cache, teeth(rng, size / 10, u(30, 120), 1, 0.3)),
        "shared buffers": lambda time: size * math.log1p(time / knee) / 3,
    }


def lookalikes(rng: Random) -> dict[str, Shape]:
    """Return healthy programs that have all but one of the marks of a leak."""
    u, size = rng.uniform, rng.uniform(20, 100) * MIB
    first, factor, late = u(100, 200), u(1.7, 2.2), u(1100, 1500)
    warm_up = [100, 250, 450]
    enlargements = [first * factor**n for n in range(6)]
    return {
        "quick cache, noise": total(fill(size, u(300, 600)), walk(rng, size / 50, 20)),
        "fill that has just ended": total(
            ramp(size / 800, 0, u(780, 870)), walk(rng, size / 30, 20)
        ),
        "ever rarer steps": steps(enlargements, [size / 3] * 6),
        "four loads": steps(sorted(u(0, HOUR) for _ in range(4)), [size] * 4),
        "a load long after start-up": steps(
            [*warm_up, late], [size / 8, size / 6, size / 4, 0.9 * size]
        ),
        "fill of 40 minutes": ramp(size / HOUR, 0, u(38, 42) * MINUTE),
        "sawtooth in step with the samples": teeth(
            rng, size, rng.choice([20, 30, 60]) * u(0.997, 1.003)
        ),
        "fill with a slow tail, noise": total(
            ramp(size / HOUR, 0, u(28, 32) * MINUTE),
            ramp(size / HOUR * u(0.3, 0.6), 0, 55 * MINUTE),
            walk(rng, size / 100, 20),
        ),
        "very slow cache, noise": total(fill(size, u(45, 65) * MINUTE), walk(rng, size / 300, 20)),
    }


def ageing(rng: Random, growth: float) -> Shape:
    """A whole machine under a light load, whose busy samples stand far above its floor.

    In two days it grows by `growth`, half of that in a few steps.
    """
    times = sorted(rng.uniform(0, 2 * DAY) for _ in range(rng.randint(4, 8)))
    floor = total(
        ramp(growth / 2 / (2 * DAY)),
        steps(times, [rng.uniform(0.3, 1.7) * growth / 2 / len(times) for _ in times]),
        fill(40 * MIB, HOUR),
        walk(rng, 8 * MIB, 5 * MINUTE),
    )
    idle = rng.uniform(0.1, 0.4)

    def shape(time: float) -> float:
        busy = 0 if rng.random() < idle else rng.choice([180, 180, 180, 250, 400])
        return 1800 * MIB + floor(time) + busy * MIB

    return shape


def healthy_for_days(rng: Random) -> dict[str, Shape]:
    """Return habits that could be taken for a leak beneath a daily cycle."""
    size = rng.uniform(50, 300) * MIB
    day = shapes.wave(size, DAY, rng.random())
    loads = list(accumulate(rng.uniform(2, 4) * DAY for _ in range(2)))
    return {
        "daily wave, two loads": total(day, steps(loads, [size / 5] * 2)),
        "cache that fills for days": fill(4 * size, rng.uniform(3, 4) * DAY),
    }
