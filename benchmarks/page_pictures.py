"""Takes the pictures of the page that are in docs/images, from a real daemon. It needs Redis."""

import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.blame import server
from tests.support.browser import browser
from tests.support.daemon import Daemon, leaker, target
from tests.support.servers import gunicorn, load
from tests.support.specimens import Specimen
from tests.support.tools import ROOT

SETTINGS = """
host_name = "edge-07"
interval = "500ms"
smaps_interval = "5s"
gpu = false
[detect]
min_duration = "30s"
"""


def watch_a_host(running, folder):
    def start(*command):
        return running.enter_context(Specimen(*command))

    inference = start(server()[0], "-e", "5", "vendor_process_frame")
    api = running.enter_context(gunicorn("shop:leaky", "--workers", 3))
    running.enter_context(load(api.port, 2))
    tiles = start(leaker("tiles"), "heap", 400_000)
    redis = ("redis-server", "--port", "0", "--unixsocket", "redis.sock", "--loglevel", "warning")
    cache = running.enter_context(subprocess.Popen(redis, cwd=folder, stdout=subprocess.DEVNULL))
    running.callback(cache.terminate)
    targets = (
        target("inference", pid=inference.pid, limit="512MiB", capture=["blame"]),
        target("orders-api", pid=api.pid, children=True, limit="2GiB", capture=["blame"]),
        target("tile-cache", pid=tiles.pid),
        target("redis", pid=cache.pid),
    )
    daemon = running.enter_context(Daemon(folder, SETTINGS + "".join(targets)))
    time.sleep(15)
    tiles.ask("stop")
    return daemon


def main(pictures):
    with ExitStack() as running:
        daemon = watch_a_host(running, running.enter_context(tempfile.TemporaryDirectory()))
        time.sleep(85)
        page = running.enter_context(browser())
        for name, query, width, height, scheme in (
            ("host", "", 1100, 640, "light"),
            ("service", "?service=orders-api", 1100, 1380, "dark"),
            ("host-phone", "", 390, 900, "dark"),
            ("service-phone", "?service=inference", 390, 1900, "light"),
        ):
            page.emulate(width, height, scheme)
            page.get(f"{daemon.url}/{query}")
            page.expect("leaking")
            page.save_screenshot(pictures / f"{name}.png")
        assert not (faults := page.faults()), faults


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs/images")
