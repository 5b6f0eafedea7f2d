"""A daemon with no capabilities beside a process that has some, as the default sidecar stands."""

import os
import shlex
import signal

import pytest

from memwatchdog.model.units import MIB
from tests.support.daemon import QUICK, leaker, target
from tests.support.tools import CGROUP_LIMIT, memwatchdog, need, need_root


@pytest.fixture
def as_sidecar():
    """Return a command that runs another in a cgroup namespace, and with no capability."""
    need_root("making namespaces")
    return need("unshare"), "--cgroup", need("setpriv"), "--bounding-set=-all", "--inh-caps=-all"


@pytest.fixture
def root_app(limited, leak):
    app = leak("heap", 300_000)
    (limited / "cgroup.procs").write_text(str(app.pid))
    return app


def test_with_no_targets_a_root_app_gets_a_verdict_and_a_remedy(daemon, as_sidecar):
    pod = (need("unshare"), "--pid", "--mount-proc", "--kill-child")
    app = f'sleep infinity | {shlex.quote(str(leaker()))} heap 1000000 >/dev/null & exec "$@"'
    watchdog = daemon(QUICK, prefix=(*pod, "sh", "-c", app, "sh", *as_sidecar))
    try:
        pid = watchdog.expect("leak detected", service="leaker")["pid"]

        (warning,) = (
            e for e in watchdog.events("target cannot be read") if "leaker" in e["target"]
        )
        assert "or the process without capabilities" in warning["remedy"]
        assert watchdog.process(pid)["unreadable"] is True
        assert watchdog.metric("target_unreadable_processes", target="leaker") == 1
        shown = memwatchdog("status", "--url", watchdog.url).stdout
        assert warning["remedy"] in " ".join(shown.split())
    finally:
        watchdog.kill()


def test_a_hidden_limit_is_told_of_until_the_settings_give_it(root_app, daemon, as_sidecar):
    settings = QUICK + target(pid=root_app.pid)
    watchdog = daemon(settings, prefix=as_sidecar)

    assert "fallback_limit" in watchdog.expect("limit cannot be read", target="app")["remedy"]
    assert watchdog.metric("target_hidden_limits") == 1
    assert "fallback_limit" in memwatchdog("status", "--url", watchdog.url).stdout

    watchdog.config.write_text(f'fallback_limit = "{90 * MIB}B"\n{settings}')
    watchdog.send_signal(signal.SIGHUP)

    process = watchdog.process(root_app.pid, lambda p: p["forecast"] and not p["limit_hidden"])
    assert process["limit_bytes"] == process["forecast"]["capacity"] == 90 * MIB
    assert watchdog.metric("target_hidden_limits") == 0


def test_the_fallback_gives_way_to_a_limit_that_can_be_read(root_app, daemon):
    watchdog = daemon('fallback_limit = "50MiB"\n' + QUICK + target(pid=root_app.pid))

    process = watchdog.process(root_app.pid, lambda process: process["limit_bytes"])

    assert process["limit_bytes"] == CGROUP_LIMIT


def test_a_denied_process_is_not_tried_on_every_scan(daemon, as_sidecar, leak, tmp_path):
    """The link to its program is the first thing tried, both to match and to read smaps."""
    app, tries = leak(), tmp_path / "tries"
    (tmp_path / "sitecustomize.py").write_text(f"""
import os
readlink, log = os.readlink, open({str(tries)!r}, "a", buffering=1)
def counted(path, **options):
    print(path, file=log)
    return readlink(path, **options)
os.readlink = counted
""")
    targets = target(pid=app.pid) + target("by program", pid=app.pid, exe="leaker")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    watchdog = daemon(
        'smaps_interval = "100ms"\n' + QUICK + targets, prefix=as_sidecar, env=environment
    )

    ticks = watchdog.ticks(app.pid, 60)["samples"]

    assert 2 <= tries.read_text().split().count(f"/proc/{app.pid}/exe") <= ticks / 4
