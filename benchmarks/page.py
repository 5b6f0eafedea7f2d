"""How soon the page is usable with 1,000 processes, and what ten open pages cost the daemon."""

import random
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from benchmarks.measure import cpu_seconds, crowd, proc_field, show, stir
from memwatchdog.model.units import MIB
from tests.support.browser import browser
from tests.support.daemon import Daemon, fetch, target
from tests.support.tools import memwatchdog, wait_for

INTERVAL_S, PHASE_S, POOL = 1, 30, 500
LATE_MS = 50
"""A hundredth of the default interval."""


def seconds_until(page, url, selector):
    """As the browser counts them, from the start of the navigation."""
    page.get("about:blank")
    page.get(url)
    script = f"return document.querySelector('{selector}') && performance.now() / 1000"
    return wait_for(lambda: page.execute_script(script))


def phase(daemon, processes, rng):
    """Return its span, the median and slowest scrape in ms, and the daemon's share of a core."""
    started, cpu, scrapes = time.time(), cpu_seconds(daemon.pid), []
    while time.time() < started + PHASE_S:
        stir(processes[:: len(processes) // 20], rng)
        asked = time.monotonic()
        fetch(f"{daemon.url}/metrics")
        scrapes.append(1000 * (time.monotonic() - asked))
        time.sleep(rng.uniform(0.2, 0.8))
    share = 100 * (cpu_seconds(daemon.pid) - cpu) / (time.time() - started)
    return (started, time.time()), statistics.median(scrapes), max(scrapes), share


def latest_sample_ms(daemon, span):
    rows = memwatchdog("history", "one-0", "--state-dir", daemon.state, "--export", "-").stdout
    times = [float(row.partition(",")[0]) for row in rows.split()[1:]]
    inside = [moment for moment in times if span[0] <= moment <= span[1]]
    return 1000 * (max(after - before for before, after in pairwise(inside)) - INTERVAL_S)


def main(folder):
    rng = random.Random(1)
    with crowd(POOL, "pool") as pool, crowd(1000 - POOL, "single") as singles, browser() as page:
        targets = [target(f"one-{n}", pid=one.pid) for n, one in enumerate(singles)]
        settings = f'interval = "{INTERVAL_S}s"\ngpu = false\n' + target("pool", comm="pool")
        with Daemon(folder, settings + "".join(targets)) as daemon:
            daemon.ticks(singles[-1].pid, 20)
            unseen = phase(daemon, pool + singles, rng)
            rss = proc_field(daemon.pid, "status", "VmRSS")
            for name, query, selector in (
                ("the host", "", ".services tbody tr"),
                ("a service of 500 processes", "?service=pool", ".chart svg"),
            ):
                seconds = seconds_until(page, f"{daemon.url}/{query}", selector)
                show(f"until {name} is shown", seconds, 1, " s")
            for number in range(9):
                page.switch_to.new_window("window")
                page.get(f"{daemon.url}/" + (f"?service=one-{number}" if number % 2 else ""))
            watched = phase(daemon, pool + singles, rng)
            rss = proc_field(daemon.pid, "status", "VmRSS") - rss
        late = [latest_sample_ms(daemon, span) for span, *_ in (unseen, watched)]
    for name, (_, median, slowest, share), ms in zip(
        ("no page", "ten pages"), (unseen, watched), late, strict=True
    ):
        print(
            f"  with {name}: a scrape takes {median:.0f} ms, and at most {slowest:.0f}; "
            f"a sample is at most {ms:.0f} ms late; {share:.1f}% of a core"
        )
    print(f"  ten pages add {rss / MIB:.1f} MiB")
    show("the median scrape with ten pages, over that with none", watched[1] / unseen[1], 1.25)
    show("how much later the latest sample is", late[1] - late[0], LATE_MS, " ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
