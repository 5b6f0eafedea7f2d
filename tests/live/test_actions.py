"""The webhook and the on_alert command."""

import base64
import json
import socket
import sys
from pathlib import Path

import pytest

from memwatchdog.export import webhook
from tests.support.daemon import QUICK, target
from tests.support.receiver import Receiver


def test_the_webhook_hears_of_the_alert_and_the_clear_and_is_retried(leak, daemon):
    app = leak()
    with Receiver(statuses=[503]) as receiver:
        notify = f"""[notify]
            webhook = "{receiver.url}/T0P-SECRET"
            webhook_headers = {{ Authorization = "Bearer T0P-SECRET" }}\n"""
        watchdog = daemon('log_level = "debug"\n' + QUICK + notify + target(pid=app.pid))

        refused, alert = receiver.next(), receiver.next()
        app.ask("stop")
        clear = receiver.next()

    assert refused == alert
    assert (alert["event"], alert["pid"], alert["growing_region"]) == ("alert", app.pid, "heap")
    assert Path(alert["incident"], "incident.json").exists()
    assert (clear["event"], clear["incident"]) == ("clear", alert["incident"])
    assert "bounded" in clear["text"]
    assert receiver.last_headers["Authorization"] == "Bearer T0P-SECRET"
    watchdog.expect("webhook done", about="clear")
    stored = b"".join(p.read_bytes() for p in watchdog.state.glob("incidents/*/[!.]*"))
    assert "T0P-SECRET" not in f"{watchdog.log}{watchdog.metrics()}{watchdog.status()}{stored}"


def test_a_webhook_that_never_answers_delays_nothing(leak, daemon):
    app = leak()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        notify = f'[notify]\nwebhook = "http://127.0.0.1:{silent.getsockname()[1]}/"\n'
        watchdog = daemon(QUICK + notify + target(pid=app.pid, capture=["core"]))

        with silent.accept()[0]:
            watchdog.ticks(app.pid, 10)
            watchdog.expect("evidence captured")
            watchdog.stop()

    assert not watchdog.events("webhook done")


def test_on_alert_runs_after_the_evidence_is_safe_and_without_a_shell(leak, daemon, tmp_path):
    app, told = leak(), tmp_path / "told.json"
    script = f"""
import json, os, sys
folder = os.environ["MEMWATCHDOG_ALERT_INCIDENT"]
seen = {{"files": os.listdir(folder), "arguments": sys.argv[1:], "alert": json.load(sys.stdin)}}
json.dump(seen, open({str(told)!r}, "w"))
sys.exit("no such unit")
"""
    notify = f"[notify]\non_alert = {json.dumps([sys.executable, '-c', script, '$(id); *'])}\n"
    watchdog = daemon(QUICK + notify + target(pid=app.pid, capture=["core"]))

    assert "no such unit" in watchdog.expect("on_alert failed")["error"]

    seen = json.loads(told.read_text())
    assert {f"core.{app.pid}.zst", "report.html"} <= set(seen["files"])
    assert seen["arguments"] == ["$(id); *"]
    assert seen["alert"]["pid"] == app.pid
    assert watchdog.metric("notifications_total", action="on_alert", result="failed") == 1


@pytest.mark.parametrize(
    ("login", "meant"),
    [("ops:hunter2", "ops:hunter2"), ("a%40b:p%3A%E2%82%AC", "a@b:p:€"), ("token", "token:")],
)
def test_a_login_in_the_url_is_sent_as_basic_authentication(login, meant):
    with Receiver() as receiver:
        assert webhook.post(receiver.url.replace("//", f"//{login}@"), {}, {}) is None

    scheme, credentials = receiver.last_headers["Authorization"].split()
    assert (scheme, base64.b64decode(credentials).decode()) == ("Basic", meant)
