"""The metrics page, judged by Prometheus itself."""

import json
import os
import subprocess
from contextlib import suppress
from urllib.parse import quote

import pytest

from tests.support.daemon import QUICK, RATE, fetch, target
from tests.support.tools import free_port, need, wait_for


def test_promtool_accepts_the_page_and_prometheus_scrapes_it(leak, daemon, tmp_path):
    name = 'say "hi"\\ {a=b}'
    app = leak()
    watchdog = daemon(QUICK + target(name, pid=app.pid, limit="1GiB", capture=["heap"]))
    job = {"job_name": "m", "static_configs": [{"targets": [watchdog.url[len("http://") :]]}]}
    config = tmp_path / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    options = {"config.file": config, "storage.tsdb.path": tmp_path / "data"}
    options["web.listen-address"] = address
    argv = [need("prometheus"), *(f"--{key}={value}" for key, value in options.items())]

    def query(expression):
        with suppress(OSError):
            answer = fetch(f"http://{address}/api/v1/query?query={quote(expression)}")
            return json.loads(answer)["data"]["result"]

    with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as prometheus:
        try:
            (leaking,) = wait_for(lambda: query("memwatchdog_leaking == 1"))
            (rate,) = query("memwatchdog_growth_bytes_per_second")
            (own,) = query("memwatchdog_process_resident_memory_bytes")
        finally:
            prometheus.kill()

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
