"""How long `memwatchdog analyze` takes over a million rows, and in how much memory.

python -m benchmarks.detection.reading
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

from memwatchdog.model.units import KIB, MIB

ROWS = 1_000_000


def own_format() -> Iterator[str]:
    yield "timestamp,rss_bytes,anon_bytes,file_bytes,shmem_bytes,swap_bytes\n"
    for row in range(ROWS):
        anon = 100 * MIB + row * 100 + row % 70 * 300_000
        yield f"{1_713_000_000 + row}.125,{anon + 4 * MIB},{anon},{4 * MIB},0,0\n"


def spreadsheet() -> Iterator[str]:
    yield "Time,Process,Memory\n"
    for row in range(ROWS):
        time = datetime(2024, 4, 13) + timedelta(seconds=row // 4)
        yield f"{time:%d/%m/%Y %H:%M:%S},worker {row % 4},{100 + row / 1e4:.1f} MiB\n"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "series.csv")
        for lines in (own_format, spreadsheet):
            with path.open("w") as file:
                file.writelines(lines())
            command = [sys.executable, "-m", "memwatchdog", "analyze", str(path)]
            child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, used = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
            assert child.returncode == 1, "the leak was not found"
            seconds, peak = used.ru_utime + used.ru_stime, used.ru_maxrss * KIB / MIB
            print(f"{lines.__name__:<12} {seconds:.1f} s of CPU, {peak:.0f} MiB resident")


if __name__ == "__main__":
    main()
