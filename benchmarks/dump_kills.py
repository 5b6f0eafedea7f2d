"""SIGKILLs captures at random moments, and counts how often the process suffers for it."""

import argparse
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.support.dumps import STOPPING_METHODS, check_unharmed, kill_a_capture, subject_program
from tests.support.specimens import Specimen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    kills, held, harmed = Counter(), Counter(), Counter()
    for _ in range(options.kills):
        method = chance.choice(STOPPING_METHODS)
        with (
            Specimen(subject_program(), 32, 0, 4, "busy") as subject,
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as state_dir,
        ):
            kills[method] += 1
            held[method] += kill_a_capture(subject, Path(state_dir), method, chance)
            try:
                check_unharmed(subject, Path(state_dir))
            except AssertionError:
                harmed[method] += 1
    for method in STOPPING_METHODS:
        print(f"{method}: {kills[method]} kills, {held[method]} while it held the process")
    print(f"Left stopped, traced or dead: {harmed.total()} of {kills.total()} (target: 0)")
    return bool(harmed)


if __name__ == "__main__":
    sys.exit(main())
