"""The sidecar's command, which must outlive any failure of the daemon."""

import os
import signal
import subprocess

import psutil
import pytest

from tests.support.daemon import QUICK, target
from tests.support.tools import ROOT, free_port, need

SCRIPT = ROOT / "deploy/keep-running"


@pytest.mark.parametrize("mishap", [signal.SIGKILL, signal.SIGSTOP])
def test_a_daemon_that_dies_or_freezes_is_replaced_and_signals_reach_it(leak, daemon, mishap):
    app, address = leak("idle", 0), f"127.0.0.1:{free_port()}"
    keeper = daemon(
        QUICK + target(pid=app.pid),
        *("--listen", address),
        prefix=["env", "--default-signal=HUP", SCRIPT],  # Under nohup, bash could not trap it.
        env=os.environ | {"MEMWATCHDOG_LISTEN": address, "KEEP_RUNNING_PATIENCE": "8"},
    )
    keeper.ticks(app.pid, 100 if mishap == signal.SIGKILL else 1)
    assert not keeper.events("daemon ended"), "a healthy daemon is left alone"

    children = psutil.Process(keeper.pid).children()  # A subshell may not have been reaped yet.
    (first,) = (child for child in children if child.name() != SCRIPT.name)
    first.send_signal(mishap)

    keeper.expect("started", count=2)
    keeper.send_signal(signal.SIGHUP)
    keeper.expect("reloaded")
    keeper.stop()
    assert keeper.log[-1]["event"] == "stopped"


def test_the_projects_scripts_pass_shellcheck():
    scripts = [SCRIPT, *(path for path in ROOT.glob(".ci/*") if os.access(path, os.X_OK))]

    subprocess.run([need("shellcheck"), *scripts], check=True)
