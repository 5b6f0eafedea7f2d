"""How often blame names the right library, how soon, and what it costs the process."""

import argparse
import json
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.support.blame import CASES, grade, read_meter, start_case
from tests.support.tools import memwatchdog

WARM_UP_S, BASELINE_S = 2.5, 1.5


class Run(NamedTuple):
    grade: str
    seconds: float
    added_core_share: float
    stall_seconds: float
    document: dict


def run_once(name, options):
    with start_case(name) as specimen:
        time.sleep(WARM_UP_S)
        first = read_meter(specimen)
        time.sleep(BASELINE_S)
        before, started = read_meter(specimen), time.monotonic()
        done = memwatchdog("blame", specimen.pid, "--json", *options)
        after, seconds = read_meter(specimen), time.monotonic() - started
    usual = (before.cpu_seconds - first.cpu_seconds) / BASELINE_S
    added = (after.cpu_seconds - before.cpu_seconds) / seconds - usual
    document = json.loads(done.stdout or '{"finding": "error", "culprits": []}')
    document["stderr"] = done.stderr
    return Run(grade(name, document), seconds, added, after.longest_stall_seconds, document)


def describe(name, runs):
    grades = Counter(run.grade for run in runs)
    findings = Counter(run.document["finding"] for run in runs)
    seconds = [run.seconds for run in runs]
    return (
        f"{name:19} {grades['right']:2} of {len(runs)} right, {grades['wrong']} wrong; "
        f"{statistics.median(seconds):.0f} s (worst {max(seconds):.0f}); "
        f"cost at worst {max(run.added_core_share for run in runs):4.1%}; "
        f"{sum(run.stall_seconds > 0.05 for run in runs)} stalls "
        f"(worst {max(run.stall_seconds for run in runs) * 1000:.0f} ms); {dict(findings)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to blame.")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=6, help="runs side by side")
    parser.add_argument("--save", type=Path, help="a folder for the answers that were not right")
    arguments, options = parser.parse_known_args()
    print("Target: 19 of 20 right (all, where nobody leaks) and none wrong, within 60 s;")
    print("at most 15% of a core; a stall over 50 ms in at most 1 of 20.", flush=True)
    for name in arguments.cases:
        with start_case(name):  # Compile before the threads start.
            pass
    with ThreadPoolExecutor(arguments.jobs) as pool:
        pending = {
            name: [pool.submit(run_once, name, options) for _ in range(arguments.runs)]
            for name in arguments.cases
        }
        for name, futures in pending.items():
            runs = [future.result() for future in futures]
            print(describe(name, runs), flush=True)
            for number, run in enumerate(runs if arguments.save else ()):
                if run.grade != "right":
                    arguments.save.mkdir(parents=True, exist_ok=True)
                    (arguments.save / f"{name}.{number}.json").write_text(json.dumps(run.document))


if __name__ == "__main__":
    main()
