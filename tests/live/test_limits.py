"""A real memory cgroup: the forecast, evidence before the OOM kill, and the record of it."""

import json
from pathlib import Path

import pytest

from tests.support.daemon import QUICK, leaker, target
from tests.support.tools import CGROUP_LIMIT, memwatchdog_json, wait_for


def test_evidence_comes_before_the_oom_kill_and_the_kill_is_recorded(limited, start, daemon):
    app = start(
        "sh", "-c", f'echo $$ > {limited}/cgroup.procs; exec "$@"', "sh", leaker(), "heap", 3e6
    )
    app.ask("stop")
    watchdog = daemon(QUICK + target(pid=app.pid, capture=["core"]))
    app.ask("go")

    forecast = watchdog.process(app.pid, lambda process: process["forecast"])["forecast"]
    assert forecast["capacity"] == CGROUP_LIMIT
    assert forecast["limit"].endswith(limited.parent.name)
    folder = Path(watchdog.expect("evidence captured", method="core")["files"][0]).parent
    watchdog.expect("process OOM-killed", timeout=90)

    ending = wait_for(lambda: json.loads((folder / "incident.json").read_text())["ending"])
    assert ending["oom_killed"] is True
    assert watchdog.metric("oom_kills_total") == 1
    watchdog.stop()
    (life,) = memwatchdog_json("history", "--state-dir", watchdog.state)["lives"]
    assert (life["ending"], life["leaked"]) == ("oom_killed", True)
    assert life["last_seen"] == pytest.approx(ending["at"], abs=5)
