"""The pause of the method core beside gdb's gcore command, as the process itself measures it."""

import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from tests.support.dumps import subject_program
from tests.support.specimens import Specimen
from tests.support.tools import MEMWATCHDOG, need

ROUNDS = 5
CASES = (("1 GiB resident", 0, 0.6), ("1 GiB resident, 3 GiB reserved", 3072, 0.3))


def pause_seconds(subject, command, folder):
    folder.mkdir()
    subject.ask("pause")
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    seconds = float(subject.ask("pause"))
    shutil.rmtree(folder)
    return seconds


def compare(reserved_mib, folder):
    """Each dump gets a fresh process: gcore leaves zero pages mapped in all that it reads."""
    ours, theirs = [], []
    for _ in range(ROUNDS):
        with Specimen(subject_program(), 1024, reserved_mib, 4) as subject:
            dump = [MEMWATCHDOG, "dump", subject.pid, "--no-compress", "--output", folder]
            ours.append(pause_seconds(subject, dump, folder))
        with Specimen(subject_program(), 1024, reserved_mib, 4) as subject:
            gcore = [need("gcore"), "-o", folder / "core", subject.pid]
            theirs.append(pause_seconds(subject, gcore, folder))
    return statistics.median(ours), statistics.median(theirs)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        for name, reserved_mib, target in CASES:
            ours, theirs = compare(reserved_mib, Path(scratch, "dump"))
            print(
                f"{name}: core {ours * 1000:.0f} ms, gcore {theirs * 1000:.0f} ms, "
                f"ratio {ours / theirs:.2f} (target: at most {target})"
            )


if __name__ == "__main__":
    main()
