"""A real memory cgroup: the forecast, evidence before the OOM kill, and the record of it."""

import json
import os
from contextlib import suppress
from pathlib import Path

import pytest

from memwatchdog.probe.cgroups import Cgroups
from tests.support.daemon import QUICK, leaker, target
from tests.support.tools import memwatchdog_json, wait_for

LIMIT = 96 * 2**20


@pytest.fixture
def limited():
    """Yield a cgroup below the test's own, whose parent has the limit."""
    own = Cgroups(Path("/proc")).lineage("self")[0]
    parent = Path(own.folder, f"memwatchdog-test-{os.getpid()}")
    limits = {
        1: {"limit_in_bytes": LIMIT, "swappiness": 0},
        2: {"max": LIMIT, "swap.max": 0},
    }
    try:
        (parent / "app").mkdir(parents=True)
        for name, value in limits[own.version].items():
            (parent / f"memory.{name}").write_text(str(value))
    except OSError as error:
        pytest.skip(f"no memory cgroup can be made here ({error}); `make test-deploy` covers v2")
    else:
        yield parent / "app"
    finally:
        for folder in (parent / "app", parent):
            with suppress(OSError):
                folder.rmdir()


def test_evidence_comes_before_the_oom_kill_and_the_kill_is_recorded(limited, start, daemon):
    app = start(
        "sh", "-c", f'echo $$ > {limited}/cgroup.procs; exec "$@"', "sh", leaker(), "heap", 3e6
    )
    app.ask("stop")
    watchdog = daemon(QUICK + target(pid=app.pid, capture=["core"]))
    app.ask("go")

    forecast = watchdog.process(app.pid, lambda process: process["forecast"])["forecast"]
    assert forecast["capacity"] == LIMIT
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
