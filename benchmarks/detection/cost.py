"""What the monitor costs: time for each sample, and memory with every window full.

python -m benchmarks.detection.cost
"""

import gc
import sys
import time
from enum import Enum
from random import Random

from benchmarks.detection import shapes
from memwatchdog.analysis.monitor import Monitor
from memwatchdog.model.rules import DetectRules
from memwatchdog.model.sample import Signal
from memwatchdog.model.units import DAY, GIB, KIB, MIB
from memwatchdog.model.verdict import Limit


def habits() -> dict[str, shapes.Shape]:
    rng = Random(0)
    return {
        "idle": shapes.ramp(0),
        "allocator creep": shapes.creep(rng, 4 * MIB),
        "sawtooth": shapes.teeth(rng, 50 * MIB, 70, vary=0.2),
        "wandering load": shapes.walk(rng, 5 * MIB, 60),
        "leak, with forecast": shapes.ramp(10 * KIB),
    }


def microseconds_a_sample(shape: shapes.Shape, interval: float) -> float:
    samples = list(shapes.sampled(shape, 17_280 * interval, interval))
    best = float("inf")
    for _ in range(3):
        monitor = Monitor(DetectRules())
        monitor.set_limits([Limit(Signal.MEMORY, "machine memory", 16 * GIB)])
        began = time.process_time()
        for sample in samples:
            monitor.observe(sample)
        best = min(best, time.process_time() - began)
    return best / len(samples) * 1e6


def most_bytes_held(signals: tuple[str, ...], days: float = 16) -> int:
    """Return the largest that a leaking process's monitor gets, with these sparse signals."""
    monitor, most = Monitor(DetectRules()), 0
    for count, sample in enumerate(shapes.sampled(shapes.ramp(KIB), days * DAY, 60)):
        monitor.observe(sample._replace(**dict.fromkeys(signals, 100)))
        if count % 397 == 0:
            most = max(most, _size((monitor, monitor.assessment), set()))
    return most


def _size(thing: object, seen: set[int]) -> int:
    if id(thing) in seen or isinstance(thing, type | Enum):
        return 0
    seen.add(id(thing))
    return sys.getsizeof(thing) + sum(_size(part, seen) for part in gc.get_referents(thing))


def main() -> None:
    print(f"{'µs a sample (aim: 3)':<22}{'every 1 s':>10}{'every 5 s':>10}")
    for name in habits():
        times = (microseconds_a_sample(habits()[name], interval) for interval in (1, 5))
        print(f"{name:<22}" + "".join(f"{each:>10.1f}" for each in times))
    usual = ("kernel_bytes", "mappings", "threads", "descriptors")
    for title, signals in (("memory alone", ()), ("all but the GPU", usual)):
        print(f"state, {title}: {most_bytes_held(signals) / KIB:.1f} KiB (aim: 20)")


if __name__ == "__main__":
    main()
