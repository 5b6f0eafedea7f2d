"""What a costly target does to the others, how long stopping takes, and our own `check`."""

import random
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from benchmarks.measure import crowd, show, stir
from tests.support.daemon import Daemon, fetch, target
from tests.support.tools import MEMWATCHDOG, memwatchdog

INTERVAL_S = 0.25
FAST = f'interval = "{INTERVAL_S}s"\nsmaps_interval = "1s"\n'


def beside(mappings, folder):
    """Return the latest sample of a small target and the slowest scrape, in milliseconds."""
    rng, scrapes = random.Random(1), []
    with crowd(2, "neighbour") as (small, costly):
        costly.ask(f"map {mappings}")
        settings = FAST + target("small", pid=small.pid) + target("costly", pid=costly.pid)
        with Daemon(folder, settings, state=folder / str(mappings)) as daemon:
            for _ in range(600):
                stir([costly], rng)
                started = time.monotonic()
                fetch(f"{daemon.url}/metrics")
                scrapes.append(time.monotonic() - started)
                time.sleep(0.05)
    rows = memwatchdog("history", "small", "--state-dir", daemon.state, "--export", "-").stdout
    times = [float(row.partition(",")[0]) for row in rows.split()[1:]]
    return 1000 * (max(b - a for a, b in pairwise(times)) - INTERVAL_S), 1000 * max(scrapes)


def check_itself(folder):
    """At 20 times the default pace, with churn and scrapes, after its windows have filled."""
    rng = random.Random(1)
    settings = FAST + '[detect]\nmin_duration = "5s"\n' + target(comm="load")
    with crowd(200, "load") as load, Daemon(folder, settings) as daemon:

        def work():
            with crowd(5, "load"):
                stir(load[:20], rng)
                daemon.metrics()
                time.sleep(0.5)

        for _ in range(120):
            work()
        argv = [MEMWATCHDOG, "check", "--pid", str(daemon.pid), "--duration", "2m"]
        with subprocess.Popen(argv) as check:
            while check.poll() is None:
                work()
    show("exit status of `check` on the daemon under load", check.returncode, 0)


def stopping(folder):
    with (
        crowd(1000, "load") as load,
        Daemon(folder, FAST + target(comm="load"), state=folder / "stopping") as daemon,
    ):
        daemon.ticks(load[-1].pid, 40)
        started = time.monotonic()
        daemon.stop()
        show("from SIGTERM to exit, with 1,000 processes", time.monotonic() - started, 2, " s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for count in (100, 60_000):
            late, slowest = beside(count, Path(scratch))
            print(
                f"  beside {count:,} mappings: a sample at most {late:.0f} ms late, "
                f"a scrape at most {slowest:.0f} ms"
            )
        stopping(Path(scratch))
        check_itself(Path(scratch))
