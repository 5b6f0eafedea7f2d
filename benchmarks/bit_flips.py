"""Flips random bits in a real history, and counts the daemons that still deliver their alert."""

import argparse
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.measure import show
from tests.support.daemon import leaker
from tests.support.damage import alerts_despite, flip_bits, seeded_state
from tests.support.specimens import Specimen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Specimen(leaker(), "heap", 500_000) as app:
        intact = seeded_state(app, Path(scratch))

        def survives(seed):
            folder = Path(scratch, str(seed))
            state = shutil.copytree(intact, folder / "state")
            flip_bits(state / "history.sqlite", seed)
            try:
                missing = {"incident", "webhook", "on_alert"} - alerts_despite(app, folder, state)
            except AssertionError as error:
                missing = error
            if missing:
                print(f"  seed {seed}: {missing}", flush=True)
            return not missing

        with ThreadPoolExecutor(options.jobs) as pool:
            lost = options.runs - sum(pool.map(survives, range(options.runs)))
    show(f"of {options.runs} damaged histories, those that cost a start or a delivery", lost, 0)


if __name__ == "__main__":
    main()
