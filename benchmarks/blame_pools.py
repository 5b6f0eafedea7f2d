"""What blame costs a pool of threads, and whether it names the library that leaks in it."""

import argparse
import json
import statistics
import sys
import time
from typing import NamedTuple

from tests.support.blame import POOLS, grade, read_meter, start_case
from tests.support.tools import memwatchdog

USUAL = [f"pool-{threads}-{load}" for threads in (8, 200, 800) for load in ("busy", "idle")]
WARM_UP_S = 2
THROUGHPUT, ADDED_DELAY_S = 0.95, 0.05


class Run(NamedTuple):
    grade: str
    seconds: float
    throughput: float
    """As a share of that without blame."""
    added_delay_s: float


def measure(specimen, work):
    """Return the requests a second and the worst delay while `work` runs, and its result."""
    before, started = read_meter(specimen), time.monotonic()
    result = work()
    after, seconds = read_meter(specimen), time.monotonic() - started
    return (after.ticks - before.ticks) / seconds, after.longest_stall_seconds, seconds, result


def run_once(name, options):
    with start_case(name) as specimen:
        time.sleep(WARM_UP_S)
        rate, delay_s, seconds, done = measure(
            specimen, lambda: memwatchdog("blame", specimen.pid, "--json", *options)
        )
        # The worst delay grows with the time that one waits for it, so the control is as long.
        usual_rate, usual_delay_s, _, _ = measure(specimen, lambda: time.sleep(seconds))
    document = json.loads(done.stdout or '{"culprits": []}')
    return Run(grade(name, document), seconds, rate / usual_rate, delay_s - usual_delay_s)


def judge(name, runs):
    """Print each figure beside its target, and say whether each was met in 19 runs of 20."""
    right = sum(run.grade == "right" for run in runs)
    wrong = sum(run.grade == "wrong" for run in runs)
    fast = sum(run.throughput >= THROUGHPUT for run in runs)
    prompt = sum(run.added_delay_s <= ADDED_DELAY_S for run in runs)
    met = not wrong and min(right, fast, prompt) >= len(runs) - len(runs) // 20
    print(
        f"{'ok  ' if met else 'MISS'} {name:17} right {right} of {len(runs)}, wrong {wrong}; "
        f"least throughput {min(run.throughput for run in runs):.1%} (target {THROUGHPUT:.0%}); "
        f"most added delay {max(run.added_delay_s for run in runs) * 1000:.0f} ms "
        f"(target {ADDED_DELAY_S * 1000:.0f}); "
        f"median {statistics.median(run.seconds for run in runs):.0f} s",
        flush=True,
    )
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to blame.")
    parser.add_argument("--cases", nargs="+", choices=POOLS, default=USUAL, metavar="CASE")
    parser.add_argument("--runs", type=int, default=1)
    arguments, options = parser.parse_known_args()
    met = [
        judge(name, [run_once(name, options) for _ in range(arguments.runs)])
        for name in arguments.cases
    ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
