"""A capture that died with its daemon."""

from dataclasses import replace
from pathlib import Path

from memwatchdog.model.rules import CaptureMethod
from memwatchdog.store import incidents
from tests.support.daemon import QUICK, target
from tests.support.tools import wait_for


def test_it_does_not_pause_the_process_once_the_leak_is_over(leak, daemon):
    app = leak()
    settings = QUICK + target(pid=app.pid)
    first = daemon(settings)
    folder = Path(first.expect("incident saved")["incident"])
    first.stop()
    incidents.update(folder, lambda now: replace(now, methods=(CaptureMethod.CORE,)))
    daemon(settings).expect("incident continues")

    app.ask("stop")

    [artifact] = wait_for(lambda: incidents.load(folder).artifacts)
    assert artifact.result == "failed"
    assert not list(folder.glob("core.*"))
