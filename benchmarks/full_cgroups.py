"""Captures processes that are near their memory limit, and counts how many die of it.

Every method runs from inside and outside the process's cgroup, from the command line and as the
daemon's child, onto a disk and onto tmpfs. It needs the right to make a memory cgroup.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from itertools import cycle, islice, product
from pathlib import Path

from memwatchdog.model.rules import CaptureMethod
from memwatchdog.model.units import MIB
from memwatchdog.store import incidents
from tests.support.full_cgroups import full_cgroup

METHODS = [method.value for method in CaptureMethod]
LIMITS_MIB = (256, 384, 512)
FULLNESS = (0.80, 0.98)
RESULTS = ("ok", "refused", "failed", "killed")


def result_of(done, folder):
    if done.returncode < 0:
        return "killed"
    for record in Path(folder).glob("incidents/*/incident.json"):
        for artifact in incidents.load(record.parent).artifacts:
            return artifact.result
    if done.returncode == 0:
        return "ok"
    return "refused" if " left of " in done.stderr or "tmpfs" in done.stderr else "failed"


def capture_once(method, inside, chance):
    """Return how the capture went, and whether the process lives."""
    limit, share = chance.choice(LIMITS_MIB) * MIB, chance.uniform(*FULLNESS)
    as_daemon, parent = chance.random() < 0.5, chance.choice([None, None, "/dev/shm"])
    with full_cgroup(limit, share) as full, tempfile.TemporaryDirectory(dir=parent) as folder:
        done = full.capture(method, Path(folder), inside=inside, as_daemon=as_daemon)
        result, is_alive = result_of(done, folder), full.is_alive()
    if result == "failed" or not is_alive:
        print(f"{method} at {share:.1%} of {limit // MIB} MiB: {done.stderr.strip()}", flush=True)
    return result, is_alive


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--captures", type=int, default=200)
    parser.add_argument("--method", action="append", choices=METHODS)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance, counts, deaths = random.Random(options.seed), Counter(), 0
    cases = list(product(options.method or METHODS, (True, False)))
    for method, inside in islice(cycle(cases), options.captures):
        result, is_alive = capture_once(method, inside, chance)
        counts[method, inside, result] += 1
        deaths += not is_alive
    for method, inside in cases:
        results = ", ".join(f"{counts[method, inside, result]} {result}" for result in RESULTS)
        print(f"  {method} from {'inside' if inside else 'outside'}: {results}")
    print(f"  Processes that died: {deaths} of {options.captures} (target: 0)")
    return bool(deaths)


if __name__ == "__main__":
    sys.exit(main())
