"""What a heap census costs, and how much of what is lost it finds."""

import argparse
import resource
import sys
import tempfile

from memwatchdog.model.units import MIB
from tests.support.blame import heap_program
from tests.support.dumps import measured_census
from tests.support.specimens import Specimen

LOST_CHUNK = 208
MAX_CPU_S, MAX_MIB, MIN_LOST_SHARE = 1.5, 128, 0.4
HEAPS = {  # The commands, the millions of chunks, and the lost blocks that it should find.
    "list": (("list 1500000", "lose 500000"), 2, 500_000),
    "arenas": (("mixed 600000", "lose 200000"), 2, 200_000),
    "5-million": (("list 4500000", "lose 500000"), 5, 500_000),
    "20-million": (("table 20000000",), 20, None),
}


def children_cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def is_met(name):
    commands, millions, lost = HEAPS[name]
    with Specimen(heap_program()) as specimen, tempfile.TemporaryDirectory() as folder:
        specimen.ask("list 1")
        started = children_cpu_seconds()
        measured_census(specimen.pid, folder)
        start_up_s = children_cpu_seconds() - started
        in_use = int([specimen.ask(command) for command in commands][-1].split()[0])
        started = children_cpu_seconds()
        census, peak_bytes = measured_census(specimen.pid, folder)
        cpu_s = (children_cpu_seconds() - started - start_up_s) / millions
    share = census["in_use_bytes"] / in_use
    found = census["unreachable_bytes"] / (lost * LOST_CHUNK) if lost else None
    met = cpu_s <= MAX_CPU_S and peak_bytes <= MAX_MIB * MIB and abs(share - 1) < 0.001
    met &= found is None or found >= MIN_LOST_SHARE
    print(
        f"  {name}: {cpu_s:.2f} s of CPU a million chunks (target: {MAX_CPU_S}); "
        f"{peak_bytes // MIB} MiB (target: {MAX_MIB}); {share:.2%} of mallinfo2's bytes in use"
        + (f"; {found:.0%} of lost bytes (target: {MIN_LOST_SHARE:.0%})" if lost else "")
        + "  MISSED" * (not met)
    )
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=HEAPS)
    results = [is_met(name) for name in parser.parse_args().case or HEAPS]
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
