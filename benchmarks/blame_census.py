"""What a heap census costs, and how much of what is lost it finds."""

import resource
import tempfile
import time
from pathlib import Path

from memwatchdog.capture.census import take_census
from memwatchdog.model.units import MIB
from memwatchdog.probe.procfs import ProcFS
from tests.support.blame import heap_program
from tests.support.specimens import Specimen

LOST_CHUNK = 208
HEAPS = (
    ("a list and lost blocks", ("list 1500000", "lose 500000"), 500_000),
    ("three arenas, a third freed", ("mixed 600000", "lose 200000"), 200_000),
)


def main():
    procfs = ProcFS()
    for name, commands, lost in HEAPS:
        with Specimen(heap_program()) as specimen, tempfile.TemporaryDirectory() as folder:
            in_use = int([specimen.ask(command) for command in commands][-1].split()[0])
            started = time.process_time()
            census = take_census(procfs, procfs.key(specimen.pid), Path(folder), lambda _: None)
            seconds = time.process_time() - started
        print(
            f"2 million chunks, {name}: {seconds / 2:.2f} s of CPU a million (target: 1.5); "
            f"{census.in_use_bytes / in_use:.2%} of mallinfo2's bytes in use; "
            f"{census.unreachable_bytes / (lost * LOST_CHUNK):.0%} of lost bytes (target: 40%)"
        )
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 // MIB} MiB")


if __name__ == "__main__":
    main()
