"""The pauses of core and live-core, beside gcore's and beside the estimate of a dry run.

Pauses are compared as the process itself measures them. Each dumper is warmed up by one dump that
is not counted, because the first use of a virtual machine's memory is several times slower.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.dumps import subject_program
from tests.support.specimens import Specimen
from tests.support.tools import memwatchdog_json, need

MAX_LIVE_CORE_RATIO = 0.05
MAX_ESTIMATE_FACTOR = 3


class Case(NamedTuple):
    resident_mib: int
    reserved_mib: int = 0
    max_core_ratio: float | None = None
    """Of gcore's pause. Without one, gcore and live-core are not run."""
    threads: int = 4
    commands: tuple[str, ...] = ()


CASES = {
    "512MiB-reserved": Case(512, 1536, 0.3),
    "1GiB-reserved": Case(1024, 3072, 0.3),
    "1GiB": Case(1024, 0, 0.6),
    "small": Case(3),
    "small-4TiB-reserved": Case(3, 4096 * 1024),
    "60000-mappings": Case(3, commands=("mappings",) * 3),
    "800-threads": Case(3, threads=800),
    "rewriting": Case(256, commands=("rewrite",)),
}


@contextmanager
def running(case):
    with Specimen(subject_program(), case.resident_mib, case.reserved_mib, case.threads) as subject:
        for command in case.commands:
            subject.ask(command)
        yield subject


def pause_of(case, method, folder):
    """Return the pause that the process felt, and the one that we report.

    Each dump gets a fresh process: gcore leaves zero pages mapped in all that it reads.
    """
    folder.mkdir()
    with running(case) as subject:
        subject.ask("pause")
        if method == "gcore":
            command = [need("gcore"), "-o", folder / "core", str(subject.pid)]
            subprocess.run(command, check=True, capture_output=True)
            reported = 0.0
        else:
            options = ("--method", method, "--no-compress", "--output", folder)
            reported = memwatchdog_json("dump", subject.pid, *options)["pause_seconds"]
        felt = float(subject.ask("pause"))
    shutil.rmtree(folder)
    return felt, reported


def median_pause(case, method, folder, runs):
    pauses = [pause_of(case, method, folder) for _ in range(1 + runs)][1:]
    return tuple(map(statistics.median, zip(*pauses, strict=True)))


def is_met(what, value, at_most):
    print(f"  {what}: {value:.3g} (target: at most {at_most})" + "  MISSED" * (value > at_most))
    return value <= at_most


def measure(case, folder, runs):
    felt, reported = median_pause(case, "core", folder, runs)
    with running(case) as subject:
        likely = memwatchdog_json("dump", subject.pid, "--dry-run")["pause_seconds"]
    print(
        f"  core: {felt * 1e3:.1f} ms, reported {reported * 1e3:.1f}, estimated {likely * 1e3:.1f}"
    )
    factor = max(likely / reported, reported / likely)
    met = [is_met("the estimate is off by a factor of", factor, MAX_ESTIMATE_FACTOR)]
    if case.max_core_ratio:
        live, gcore = (median_pause(case, one, folder, runs)[0] for one in ("live-core", "gcore"))
        print(f"  live-core: {live * 1e3:.1f} ms; gcore: {gcore * 1e3:.0f} ms")
        met.append(is_met("core / gcore", felt / gcore, case.max_core_ratio))
        met.append(is_met("live-core / gcore", live / gcore, MAX_LIVE_CORE_RATIO))
    return reported, all(met)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--runs", type=int, default=3)
    options, pauses, met = parser.parse_args(), {}, True
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.case or CASES:
            print(name, flush=True)
            pauses[name], case_met = measure(CASES[name], Path(scratch, "dump"), options.runs)
            met &= case_met
            if name == "small-4TiB-reserved" and "small" in pauses:
                met &= is_met("against no reservation", pauses[name] / pauses["small"], 2)
    return not met


if __name__ == "__main__":
    sys.exit(main())
