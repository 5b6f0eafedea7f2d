"""A simulated day's writes to disk, and thirty simulated days of churn and leaks."""

import os
import random
import sys
import tempfile
from collections import deque
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.measure import crowd, proc_field, show, stir
from memwatchdog.model.units import DAY, HOUR, MIB
from memwatchdog.store.retention import used_bytes
from tests.support.daemon import fetch, leaker, target
from tests.support.specimens import BUILT, Specimen
from tests.support.tools import free_port

CAP_MIB = 4
CAPS = f'[history]\nmax_disk = "{CAP_MIB}MiB"\n[capture]\nmax_disk = "{CAP_MIB}MiB"\n'


@contextmanager
def simulated_daemon(settings):
    """Its state lies beside the project, since a temporary folder may not be on a disk."""
    with tempfile.TemporaryDirectory(dir=BUILT.parent) as scratch:
        config, address = Path(scratch, "config.toml"), f"127.0.0.1:{free_port()}"
        head = f'listen = "{address}"\nstate_dir = "{scratch}/state"\nlog_level = "error"\n'
        config.write_text(head + "gpu = false\n" + settings)
        with Specimen(sys.executable, "-m", "benchmarks.simulated", config) as daemon:
            daemon.url, daemon.state = f"http://{address}", Path(scratch, "state")
            yield daemon


def writes():
    rng = random.Random(1)
    with crowd(10, "ten") as processes, simulated_daemon(target(comm="ten")) as daemon:
        for _ in range(int(DAY / 5)):
            stir(processes, rng)
            assert daemon.ask(5) == "ready"
        written = proc_field(daemon.pid, "io", "write_bytes")
    show("written in a day, ten processes that change at every sample", written / 1e6, 20, " MB")


def month():
    """Of ten processes, one is replaced every two hours, and one leaks until its daily restart."""
    rng, days = random.Random(1), []

    def fresh():
        return Specimen(leaker("churning"), "idle", 0)

    with ExitStack() as running:
        steady = running.enter_context(crowd(5, "churning"))
        passing, leaky = deque(fresh() for _ in range(4)), deque([fresh()])
        running.callback(
            lambda: [process.__exit__(None, None, None) for process in passing + leaky]
        )
        daemon = running.enter_context(simulated_daemon(CAPS + target(comm="churning")))
        for now in range(60, int(30 * DAY) + 1, 60):
            stir([*steady, *passing], rng)
            leaky[0].ask(f"hold {int(now % DAY + 60) * 100}")
            assert daemon.ask(60) == "ready"
            for group, period in ((passing, 2 * HOUR), (leaky, DAY)):
                if now % period == 0:
                    with group.popleft():
                        group.append(fresh())
            if now % HOUR == 0:
                fetch(f"{daemon.url}/metrics")
            if now % DAY == DAY / 2:
                # Anonymous memory too: the kernel dropping our code's pages could hide a leak.
                rss = [proc_field(daemon.pid, "status", n) / MIB for n in ("VmRSS", "RssAnon")]
                incidents = used_bytes(daemon.state / "incidents")
                history = used_bytes(daemon.state) - incidents
                descriptors = len(os.listdir(f"/proc/{daemon.pid}/fd"))
                days.append((*rss, descriptors, history / MIB, incidents / MIB))
        filed = len(list(daemon.state.glob("incidents/*")))
    rss, anonymous, descriptors, history, incidents = zip(*days, strict=True)
    print(f"  descriptors: {min(descriptors)} to {max(descriptors)}; incidents kept: {filed}")
    for name, sizes in (("RSS", rss), ("anonymous RSS", anonymous)):
        some_days = ", ".join(f"{sizes[day - 1]:.1f}" for day in (1, 10, 20, 30))
        print(f"  {name} on days 1, 10, 20 and 30: {some_days} MiB")
        show("gained over the last twenty days", sizes[29] - sizes[9], 1, " MiB")
    show("largest history", max(history), CAP_MIB, " MiB")
    show("largest store of incidents", max(incidents), CAP_MIB, " MiB")


if __name__ == "__main__":
    writes()
    month()
