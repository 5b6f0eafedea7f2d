"""What the monitor costs: time for each sample, and memory with every window full.

python -m benchmarks.detection.cost [--runs N] [--against PYTHON] [CASE...]

PYTHON is an interpreter that has another version of memwatchdog, such as the last release. The two
take turns, and the exit status is 1 if a ratio misses its target.
"""

import argparse
import gc
import json
import subprocess
import sys
import time
from enum import Enum
from random import Random

from benchmarks.detection import cases, shapes
from memwatchdog import DetectRules, Limit, Monitor, Sample, Signal
from memwatchdog.model.units import DAY, GIB, KIB, MIB

MAX_TIME_RATIO, MAX_STATE_RATIO = 1.5, 1.0
HABITS = {
    "idle": lambda rng: shapes.ramp(0),
    "creep": lambda rng: shapes.creep(rng, 4 * MIB),
    "sawtooth": lambda rng: shapes.teeth(rng, 50 * MIB, 70, vary=0.2),
    "wandering": lambda rng: shapes.walk(rng, 5 * MIB, 60),
    "leak": lambda rng: shapes.ramp(10 * KIB),
}
CASES = (*HABITS, "tuning", "field", "state")
USUAL_SIGNALS = ("kernel_bytes", "mappings", "threads", "descriptors")


def microseconds_a_sample(recordings: list[list[Sample]]) -> float:
    began = time.process_time()
    for samples in recordings:
        monitor = Monitor(DetectRules())
        monitor.set_limits([Limit(Signal.MEMORY, "machine memory", 16 * GIB)])
        for sample in samples:
            monitor.observe(sample)
    return (time.process_time() - began) / sum(map(len, recordings)) * 1e6


def most_bytes_held(signals: tuple[str, ...], days: float = 16, rate: float = KIB) -> int:
    """Return the largest that a monitor gets, not counting what it shares with its twin."""
    monitor, twin, most = Monitor(DetectRules()), Monitor(DetectRules()), 0
    for count, sample in enumerate(shapes.sampled(shapes.ramp(rate), days * DAY, 60)):
        for each in (monitor, twin):
            each.observe(sample._replace(**dict.fromkeys(signals, 100)))
        if count % 397 == 0:
            shared: set[int] = set()
            roots = (twin, twin.assessment), (monitor, monitor.assessment)
            most = max(most, [_size(root, shared) for root in roots][-1])
    return most


def _size(thing: object, seen: set[int]) -> int:
    if id(thing) in seen or isinstance(thing, type | Enum):
        return 0
    seen.add(id(thing))
    return sys.getsizeof(thing) + sum(_size(part, seen) for part in gc.get_referents(thing))


def measure(case: str) -> dict[str, float]:
    if case == "state":
        rates = {"idle": 0, "leaking": KIB}
        return {
            f"state, {name}, KiB": most_bytes_held(USUAL_SIGNALS, 4, rate) / KIB
            for name, rate in rates.items()
        }
    recorded = [] if case in HABITS else cases.load(case)
    figures = {}
    for every in (1, 5):
        recordings = [each.every(every) for each in recorded] or [
            list(shapes.sampled(HABITS[case](Random(0)), 17_280 * every, every))
        ]
        best = min(microseconds_a_sample(recordings) for _ in range(1 if recorded else 3))
        figures[f"{case}, every {every} s, µs"] = best
    return figures


def measure_in(python: str, case: str) -> dict[str, float]:
    command = [python, "-m", "benchmarks.detection.cost", "--here", case]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--runs", type=int, default=3, help="the best one counts")
    parser.add_argument("--against", metavar="PYTHON")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments, missed = parser.parse_args(), False
    if arguments.here:
        print(json.dumps(measure(arguments.cases[0])))
        return
    pythons = [sys.executable, *filter(None, [arguments.against])]
    for case in arguments.cases or CASES:
        count, most = (1, MAX_STATE_RATIO) if case == "state" else (arguments.runs, MAX_TIME_RATIO)
        runs = [[measure_in(python, case) for python in pythons] for _ in range(count)]
        for name in runs[0][0]:
            ours, *theirs = (min(run[n][name] for run in runs) for n in range(len(pythons)))
            line = f"{name:<28}{ours:>6.1f}"
            for other in theirs:
                line += f"  against {other:>5.1f}: {ours / other:.2f} (target: at most {most})"
                line += "  MISSED" * (ours / other > most)
                missed |= ours / other > most
            print(line, flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
