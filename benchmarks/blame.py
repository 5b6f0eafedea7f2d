"""How often blame names the right library, how soon, and what it costs the process."""

import argparse
import json
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from tests.support.blame import CASES, GPU, PER_CALL, POOLS, grade, read_meter, start_case
from tests.support.tools import memwatchdog

WARM_UP_S, BASELINE_S = 2.5, 1.5
USUAL = ("lost", "list", "mmap", "busy", "busy-300-sites", "busy-1-in-2000", "busy-error-path")
QUIET_AND_STEADY = ("lost", "list", "c++", "worker", "short-threads", "mmap", "jemalloc", "musl")
MEDIAN_S, STALL_S = 15, 0.05


class Run(NamedTuple):
    grade: str
    seconds: float
    added_core_share: float
    stall_seconds: float
    document: dict


def run_once(name, options, has_control=False):
    """A control is a second copy, never traced. It shows how the machine's speed drifts."""
    with (
        start_case(name) as specimen,
        start_case(name) if has_control else nullcontext() as control,
    ):
        time.sleep(WARM_UP_S)
        first = read_meter(specimen)
        time.sleep(BASELINE_S)
        control_before = control and read_meter(control)
        before, started = read_meter(specimen), time.monotonic()
        done = memwatchdog("blame", specimen.pid, "--json", *options)
        after, seconds = read_meter(specimen), time.monotonic() - started
        if control:
            usual = (read_meter(control).cpu_seconds - control_before.cpu_seconds) / seconds
        else:
            usual = (before.cpu_seconds - first.cpu_seconds) / BASELINE_S
    added = (after.cpu_seconds - before.cpu_seconds) / seconds - usual
    document = json.loads(done.stdout or '{"finding": "error", "culprits": []}')
    document["stderr"] = done.stderr
    return Run(grade(name, document), seconds, added, after.longest_stall_seconds, document)


def judge(name, runs):
    """Print each figure beside its target, and say whether all were met."""
    grades = Counter(run.grade for run in runs)
    findings = Counter(run.document["finding"] for run in runs)
    median_s = statistics.median(run.seconds for run in runs)
    stalls = sum(run.stall_seconds > STALL_S for run in runs)
    most_missed = len(runs) // (10 if "2000" in name or "error-path" in name else 20)
    is_timed = name in QUIET_AND_STEADY
    met = (
        not grades["wrong"]
        and grades["missed"] <= most_missed
        and stalls <= len(runs) // 20
        and (median_s <= MEDIAN_S or not is_timed)
    )
    print(
        f"{'ok  ' if met else 'MISS'} {name:24} "
        f"right {grades['right']} of {len(runs)} (target {len(runs) - most_missed}), "
        f"wrong {grades['wrong']} (0); median {median_s:.0f} s{f' ({MEDIAN_S})' * is_timed}; "
        f"stalls over 50 ms {stalls} ({len(runs) // 20}), "
        f"worst {max(run.stall_seconds for run in runs) * 1000:.0f} ms; "
        f"cost {max(run.added_core_share for run in runs):.1%} of a core; {dict(findings)}",
        flush=True,
    )
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to blame.")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=USUAL, metavar="CASE")
    parser.add_argument("--all", action="store_true", help="every case but the thread pools")
    parser.add_argument("--gpu", action="store_true", help="the GPU cases, and their healthy twins")
    parser.add_argument("--calls", action="store_true", help="the cases for bytes per call")
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=3, help="runs side by side")
    parser.add_argument("--control", action="store_true", help="cost against an untraced copy")
    parser.add_argument("--save", type=Path, help="a folder for the answers that were not right")
    arguments, options = parser.parse_known_args()
    if arguments.all:
        arguments.cases = [name for name in CASES if name not in POOLS]
    if arguments.gpu:
        arguments.cases = [*GPU, *(f"{name}-mended" for name in GPU)]
    if arguments.calls:
        arguments.cases = list(PER_CALL)
    met = True
    for name in arguments.cases:
        with start_case(name):  # Compile before the threads start.
            pass
    with ThreadPoolExecutor(arguments.jobs) as pool:
        pending = {
            name: [
                pool.submit(run_once, name, options, arguments.control)
                for _ in range(arguments.runs)
            ]
            for name in arguments.cases
        }
        for name, futures in pending.items():
            runs = [future.result() for future in futures]
            met &= judge(name, runs)
            for number, run in enumerate(runs if arguments.save else ()):
                if run.grade != "right":
                    arguments.save.mkdir(parents=True, exist_ok=True)
                    (arguments.save / f"{name}.{number}.json").write_text(json.dumps(run.document))
    return met


if __name__ == "__main__":
    sys.exit(not main())
