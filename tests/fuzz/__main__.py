"""Runs each target in a process of its own. What fails is kept under build/fuzz."""

import argparse
import operator
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import atheris
import numpy as np

FOLDER = Path(__file__).resolve().parents[2] / "build/fuzz"
LIMITS = ("-timeout=20", "-rss_limit_mb=1024", "-max_len=16384")
COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge)


@cache
def keep_arrays_from_atheris():
    """atheris 3.0 never frees the result of a comparison, and numpy's is a whole array."""
    trace = atheris._trace_cmp

    def compare(left, right, operation, *rest):
        if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
            return COMPARISONS[operation](left, right)
        return trace(left, right, operation, *rest)

    atheris._trace_cmp = compare


def fuzz(name, seconds):
    with atheris.instrument_imports(include=["memwatchdog"], enable_loader_override=False):
        from tests.fuzz.targets import TARGETS

        corpus, scratch = FOLDER / name / "corpus", FOLDER / name / "scratch"
        for folder in (corpus, scratch):
            folder.mkdir(parents=True, exist_ok=True)
        seeds, attempt = TARGETS[name](scratch)
        for number, seed in enumerate(seeds):
            seed = seed.encode() if isinstance(seed, str) else seed
            (corpus / f"seed-{number}").write_bytes(seed)
            attempt(seed)  # Commands import their work on first use.
    flags = [f"-max_total_time={seconds}", f"-artifact_prefix={FOLDER / name}/", *LIMITS]

    def one_input(data):
        keep_arrays_from_atheris()  # Not sooner, because Fuzz() sets the hook anew.
        attempt(data)

    atheris.Setup([name, *flags, str(corpus)], one_input)
    atheris.Fuzz()


def survives(name, seconds):
    argv = [sys.executable, "-m", "tests.fuzz", "--here", f"--seconds={seconds}", name]
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    summary = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", done.stdout)
    if done.returncode or not summary:
        print(f"{name}: FAILED\n{done.stdout[-3000:]}", flush=True)
        return False
    print(f"{name}: {int(summary[1]):,} inputs, {summary[2]} edges", flush=True)
    return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="targets; all by default")
    parser.add_argument("--seconds", type=int, default=120, help="for each")
    parser.add_argument("--here", action="store_true", help="fuzz one target in this process")
    options = parser.parse_args()
    if options.here:
        fuzz(options.names[0], options.seconds)
    from tests.fuzz.targets import TARGETS

    failed = [name for name in options.names or TARGETS if not survives(name, options.seconds)]
    sys.exit(bool(failed))
