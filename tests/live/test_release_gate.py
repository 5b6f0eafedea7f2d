"""`check` as a gate between releases: baselines, budgets, blame and the page."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest

from memwatchdog.model.blame import Method
from memwatchdog.model.units import MIB
from tests.support.blame import needs
from tests.support.servers import gunicorn_command, load
from tests.support.specimens import build
from tests.support.tools import ROOT, free_port, memwatchdog, memwatchdog_json

SAVED = ROOT / "tests/unit/baselines/1.json"


def check_pool(*flags, status=0, preload="", shared=40 * MIB):
    port = free_port()
    server = gunicorn_command("release:app", port, "--preload", "--workers", "3")
    command = ("env", f"LD_PRELOAD={preload}", f"SHARED_BYTES={shared}", *server)
    with load(port, 20):
        return memwatchdog_json("check", "--duration=12s", *flags, "--", *command, status=status)


def test_a_fatter_pool_fails_with_its_library_and_an_equal_one_passes(tmp_path):
    saved, page, junit = tmp_path / "v1.json", tmp_path / "v2.html", tmp_path / "v2.xml"
    first = check_pool("--save", saved)
    before = saved.read_bytes()
    flags = (f"-DBYTES={first['settled_bytes'] // 5}", "-shared", "-fPIC")
    ballast = build("leaks/ballast.c", *flags, name="lib<b>allast.so")
    outputs = ("--save", saved, "--report", page, "--junit", junit)
    with ThreadPoolExecutor() as pool:
        equal = pool.submit(check_pool, "--baseline", saved)
        fatter = check_pool("--baseline", saved, *outputs, status=1, preload=ballast)

    assert 40 * MIB < first["settled_bytes"] < 120 * MIB  # Four processes share the 40 MiB.
    assert first["smallest_visible_bytes_per_second"] > 0
    assert "or more would have failed it" in first["message"]
    assert (equal.result()["result"], fatter["result"]) == ("passed", "regressed")
    added = pytest.approx(first["settled_bytes"] / 5, rel=0.15)
    assert fatter["comparison"]["settled"]["increase_bytes"] == added
    assert fatter["comparison"]["libraries"][ballast.name] == added
    assert ballast.name in fatter["message"]
    assert saved.read_bytes() == before  # A failed run does not replace its own baseline.
    assert "baseline" in ElementTree.parse(junit).find(".//failure").text
    assert '<polyline class="baseline"' in page.read_text()
    assert "lib&lt;b&gt;allast.so" in page.read_text()
    assert "<b>allast" not in page.read_text()


def test_a_spike_between_two_samples_breaks_the_budget_of_even_a_short_run():
    spike = "import time; time.sleep(1.5); bytearray(b'x') * 60 * 2**20; time.sleep(2.5)"
    command = ("--duration=20m", "--", sys.executable, "-c", spike)  # A sample each second.

    found = memwatchdog_json("check", "--max-peak=50MiB", *command, status=1)

    assert found["result"] == "regressed"
    assert found["peak_bytes"] == pytest.approx(64 * MIB, abs=6 * MIB)
    assert found["settled_bytes"] < 20 * MIB


def test_a_command_that_ends_by_itself_is_blamed_while_it_runs(tmp_path):
    needs(Method.BREAKPOINTS)
    service, page = ROOT / "examples/service.py", tmp_path / "leak.html"
    command = ("timeout", "--foreground", "45", sys.executable, service, "--leak", "--rate=20")
    settings = os.environ | {
        "MEMWATCHDOG_DETECT__MIN_DURATION": "6s",
        "MEMWATCHDOG_CAPTURE__BLAME_DURATION": "28s",  # The default would outlast the command.
    }

    found = memwatchdog_json(
        "check", "--blame", "--report", page, "--", "sh", "-c", '"$@"; true', "sh", *command,
        status=1, env=settings,
    )  # fmt: skip

    assert found["result"] == "leaked"
    assert found["blame"]["culprits"][0]["library"].startswith("libz.so")
    assert found["blame"]["source"]["file"] == str(service)
    assert len(found["processes"]) == 3  # Blame's own helpers are not the command's.
    assert "deflateInit_" in page.read_text()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is not a baseline"),
        ('{"result": "passed"}', "name: Field required"),
        (json.dumps(json.loads(SAVED.read_text()) | {"format": 2}), "a later memwatchdog"),
        (json.dumps(json.loads(SAVED.read_text()) | {"format": "1"}), "is not a baseline"),
        (json.dumps(json.loads(SAVED.read_text()) | {"peak_bytes": 0}), "out of range"),
        (None, "Cannot read"),
    ],
    ids=["empty", "other JSON", "later", "format as text", "zero", "missing"],
)
def test_a_bad_baseline_is_refused_before_the_command_starts(tmp_path, content, words):
    baseline, witness = tmp_path / "v1.json", tmp_path / "started"
    if content is not None:
        baseline.write_text(content)

    done = memwatchdog("check", "--baseline", baseline, "--", "touch", witness)

    assert (done.returncode, witness.exists()) == (2, False)
    assert words in done.stderr


def test_a_failed_command_saves_nothing_and_still_gets_a_page(tmp_path):
    saved, page, windows = tmp_path / "v2.json", tmp_path / "v2.html", tmp_path / "v1.json"
    windows.write_text(SAVED.read_text(), encoding="utf-16", newline="\r\n")

    done = memwatchdog("check", "--baseline", windows, "--save", saved, "--report", page, "false")

    assert (done.returncode, saved.exists()) == (3, False)
    assert "was not written" in done.stderr
    assert "The command failed" in page.read_text()
