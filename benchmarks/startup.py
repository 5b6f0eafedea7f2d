"""The CPU that `--help` takes, beside a Python that does nothing."""

import sys

from benchmarks.measure import command_cpu_seconds, show
from memwatchdog.cli import COMMANDS
from tests.support.tools import MEMWATCHDOG


def least(*argv):
    return min(command_cpu_seconds(*argv) for _ in range(5))


if __name__ == "__main__":
    print(f"  python -c pass: {least(sys.executable, '-c', 'pass'):.3f} s")
    show("--help", least(MEMWATCHDOG, "--help"), 0.15, " s")
    seconds, command = max((least(MEMWATCHDOG, name, "--help"), name) for name in COMMANDS)
    show(f"the slowest command's, {command} --help", seconds, 0.15, " s")
