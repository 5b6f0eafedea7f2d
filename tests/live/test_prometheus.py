"""The metrics page, judged by Prometheus itself."""

import os
import subprocess

import pytest

from tests.support.daemon import QUICK, RATE, target
from tests.support.prometheus import prometheus
from tests.support.tools import need, wait_for


def test_promtool_accepts_the_page_and_prometheus_scrapes_it(leak, daemon, tmp_path):
    name = 'say "hi"\\ {a=b}'
    app = leak()
    watchdog = daemon(QUICK + target(name, pid=app.pid, limit="1GiB", capture=["heap"]))

    with prometheus(tmp_path, watchdog) as query:
        (leaking,) = wait_for(lambda: query("memwatchdog_leaking == 1"))
        (rate,) = query("memwatchdog_growth_bytes_per_second")
        (own,) = query("memwatchdog_process_resident_memory_bytes")

    wanted = {"target": name, "pid": str(app.pid), "signal": "memory"}
    assert wanted.items() <= leaking["metric"].items()
    assert float(rate["value"][1]) == pytest.approx(RATE, rel=0.1)
    assert float(own["value"][1]) < 64 * 2**20
    assert len(os.listdir(f"/proc/{watchdog.pid}/fd")) < 32
    lint = subprocess.run(
        [need("promtool"), "check", "metrics"],
        input=watchdog.metrics(),
        text=True,
        capture_output=True,
    )
    assert lint.returncode == 0, lint.stderr
