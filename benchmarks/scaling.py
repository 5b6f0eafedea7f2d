"""What ten times the processes, mappings and rows cost. Logs are in triage_cost."""

import random
import tempfile
import time
from pathlib import Path

from benchmarks.measure import command_cpu_seconds, cpu_seconds, crowd, least_cpu_seconds, show
from benchmarks.smaps import survey
from tests.support.daemon import Daemon, target
from tests.support.tools import MEMWATCHDOG


def processes(count, folder):
    """Ten times as fast as the default, so that 18 s hold three minutes' work."""
    settings = 'interval = "500ms"\nsmaps_interval = "6s"\n' + target(comm="scaled")
    with crowd(count, "scaled"), Daemon(folder, settings, state=folder / str(count)) as daemon:
        time.sleep(7)
        started = cpu_seconds(daemon.pid)
        for _ in range(12):
            time.sleep(1.5)
            daemon.metrics()
        return cpu_seconds(daemon.pid) - started


def mappings(count, _):
    with crowd(1, "scaled") as (process,):
        process.ask(f"map {count}")
        return least_cpu_seconds(lambda: survey(process.pid))[0]


def rows(count, folder):
    rng, series = random.Random(1), folder / "series.csv"
    lines = (f"{1_700_000_000 + 5 * n},{10**8 + rng.randrange(10**6)}\n" for n in range(count))
    series.write_text("timestamp,rss_bytes\n" + "".join(lines))
    return command_cpu_seconds(MEMWATCHDOG, "analyze", series)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for cost, count in ((processes, 100), (mappings, 6_000), (rows, 100_000)):
            small, large = (cost(n, Path(scratch)) for n in (count, 10 * count))
            sizes = f"{10 * count:,} {cost.__name__} ({large:.2f} s) over {count:,}"
            show(sizes, large / small, 12)
