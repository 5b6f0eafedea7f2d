"""What a daemon stores, and what the next one makes of it."""

import csv
import json
import signal
from pathlib import Path

import pytest

from tests.support.daemon import QUICK, target
from tests.support.receiver import Receiver
from tests.support.tools import memwatchdog, memwatchdog_json, wait_for

OFTEN = QUICK + '[history]\nflush_interval = "500ms"\n'


def lives(watchdog):
    return memwatchdog_json("history", "--state-dir", watchdog.state)["lives"]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_continues_the_verdict_and_does_not_capture_again(leak, daemon, ending):
    app = leak()
    settings = OFTEN + '[capture]\ncooldown = "0s"\n' + target(pid=app.pid, capture=["core"])
    first = daemon(settings)
    first.expect("evidence captured")
    before = first.process(app.pid)
    first.send_signal(ending)
    first.wait()

    second = daemon(settings)

    at_once = second.process(app.pid)
    assert at_once["verdict"] == "leaking"
    assert at_once["samples"] > before["samples"] / 2
    assert at_once["incident"] == before["incident"]
    after = second.ticks(app.pid, 20)
    onsets = [process["signals"]["memory"]["onset"] for process in (before, after)]
    assert onsets[1] == pytest.approx(onsets[0], abs=1)
    assert after["growth"]["seconds"] > before["growth"]["seconds"]
    assert not second.events("leak detected")
    assert len(list(second.state.glob("incidents/*/core.*"))) == 1
    assert len(lives(second)) == 1


def test_an_incident_whose_process_died_unseen_is_closed_by_the_next_daemon(leak, daemon):
    app = leak()
    first = daemon(OFTEN + target(pid=app.pid))
    record = Path(first.expect("incident saved")["incident"], "incident.json")
    first.kill()
    first.wait()
    app.kill()

    with Receiver() as receiver:
        daemon(OFTEN + f'[notify]\nwebhook = "{receiver.url}"\n' + target(pid=app.pid))

        assert receiver.next()["event"] == "clear"
    assert "unseen" in wait_for(lambda: json.loads(record.read_text())["outcome"])


def test_an_export_replays_to_the_live_verdict(leak, daemon, tmp_path):
    app = leak()
    watchdog = daemon(OFTEN + target(pid=app.pid))
    watchdog.expect("leak detected")
    app.ask("stop")
    watchdog.expect("leak cleared")
    watchdog.stop()
    series = tmp_path / "app.csv"

    memwatchdog("history", "app", "--state-dir", watchdog.state, "--export", series, check=True)
    (replay,) = memwatchdog_json("analyze", series, "--config", watchdog.config, status=1)["series"]

    (life,) = lives(watchdog)
    (alert,) = replay["alerts"]
    assert [event["kind"] for event in life["events"]] == ["leak", "cleared"]
    live = [event["time"] for event in life["events"]]
    assert [alert["at"], alert["cleared_at"]] == pytest.approx(live, abs=0.01)
    assert (replay["verdict"], replay["samples"]) == (life["verdict"], life["samples"])
    header = next(csv.reader(series.open()))
    assert (
        ",".join(header[:6]) == "timestamp,rss_bytes,anon_bytes,file_bytes,shmem_bytes,swap_bytes"
    )
    assert "bounded: grew" in memwatchdog("history", "--state-dir", watchdog.state).stdout


def test_sigkill_loses_at_most_one_flush_interval(leak, daemon):
    app = leak("idle", 0)
    watchdog = daemon(OFTEN + target(pid=app.pid))
    seen = watchdog.ticks(app.pid, 10)["samples"]
    wait_for(lambda: (stored := lives(watchdog)) and stored[0]["samples"] >= seen)

    watchdog.kill()
    watchdog.wait()

    exported = memwatchdog("history", "--state-dir", watchdog.state, "--export", "-").stdout
    assert exported.count("\n") - 1 >= seen


def test_history_names_the_remedy(leak, daemon, tmp_path):
    missing = memwatchdog("history", "--state-dir", tmp_path / "nowhere")
    assert (missing.returncode, "--state-dir" in missing.stderr) == (3, True)

    one, other = leak("idle", 0), leak("idle", 0)
    watchdog = daemon(QUICK + target("one", pid=one.pid) + target("other", pid=other.pid))
    watchdog.ticks(one.pid, 3)
    watchdog.stop()

    unknown = memwatchdog("history", "third", "--state-dir", watchdog.state)
    several = memwatchdog("history", "--export", "-", "--state-dir", watchdog.state)
    assert (unknown.returncode, "one, other" in unknown.stderr) == (2, True)
    assert (several.returncode, "--pid" in several.stderr) == (2, True)
