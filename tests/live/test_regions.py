"""Real leaks of every kind, and healthy programs beside them, under one daemon."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.daemon import QUICK, RATE, Daemon, leaker, target
from tests.support.specimens import Specimen, build
from tests.support.tools import wait_for

REGIONS = {
    "heap": "heap",
    "arena": "heap",
    "mmap": "anonymous",
    "bss": "library",
    "dlopen": "library",
    "memfd": "shared",
    "threads": "stack",
}
HEALTHY = ("idle", "warm-up", "step", "sawtooth", "file")
pytestmark = pytest.mark.xdist_group("regions")


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    with (folder / "model.bin").open("wb") as model:
        model.truncate(2**30)

    def library(size):
        return build("leaks/table.c", "-shared", "-fPIC", f"-DSIZE={size}", name="libtable.so")

    more = {
        "bss": [library(2**30)],
        "dlopen": [library(256 * 1024), folder],
        "file": [folder / "model.bin"],
    }
    with ExitStack() as running:
        programs = {
            kind: running.enter_context(Specimen(leaker(), kind, RATE, *more.get(kind, ())))
            for kind in (*REGIONS, *HEALTHY, "descriptors")
        }
        targets = "".join(target(kind, pid=program.pid) for kind, program in programs.items())
        yield running.enter_context(Daemon(folder, QUICK + targets)), programs


def incident_of(daemon, kind):
    return Path(daemon.expect("incident saved", target=kind)["incident"])


@pytest.mark.parametrize(("kind", "region"), REGIONS.items())
def test_a_leak_lands_in_its_region_at_its_rate(zoo, kind, region):
    daemon, programs = zoo
    found = daemon.process(
        programs[kind].pid, lambda p: p["signals"]["memory"]["verdict"] == "leaking"
    )

    assert found["growing_region"] == region
    assert found["slope_bytes_per_second"] == pytest.approx(RATE, rel=0.1)
    assert daemon.metric("leaking", target=kind, signal="memory") == 1
    growth = daemon.metric("region_growth_bytes_per_second", target=kind, region=region)
    assert growth == pytest.approx(RATE, rel=0.25)


def test_a_bss_is_its_librarys(zoo):
    daemon, _ = zoo
    assert "libtable.so +" in daemon.expect("leak detected", target="bss")["summary"]


def test_an_incident_lists_the_mappings_that_grew(zoo):
    daemon, _ = zoo

    folder = incident_of(daemon, "memfd")
    top = wait_for(lambda: json.loads((folder / "incident.json").read_text())["top_mappings"])

    assert top[0]["path"].startswith("/memfd:frames")
    assert top[0]["growth_bytes"] > RATE
    assert {"smaps-onset.txt", "smaps-now.txt", "series.csv"} <= {p.name for p in folder.iterdir()}


@pytest.mark.parametrize(
    ("kind", "signal"),
    [("threads", "threads"), ("dlopen", "mappings"), ("descriptors", "descriptors")],
)
def test_what_rss_hides_has_its_own_signal(zoo, kind, signal):
    daemon, programs = zoo
    daemon.process(
        programs[kind].pid, lambda p: p["signals"].get(signal, {}).get("verdict") == "leaking"
    )

    assert daemon.metric("leaking", target=kind, signal=signal) == 1
    assert len(daemon.events("leak detected", target=kind)) <= 1


@pytest.mark.parametrize("kind", HEALTHY)
def test_a_healthy_program_never_alerts(zoo, kind):
    daemon, programs = zoo
    daemon.process(programs[kind].pid, lambda p: p["samples"] > 150 and p["verdict"] == "stable")

    assert not daemon.events("leak detected", target=kind)
    assert daemon.metric("leaking", target=kind) == 0


def test_a_leak_alerts_once_and_clears_when_it_stops(zoo):
    daemon, programs = zoo
    folder = incident_of(daemon, "mmap")
    programs["mmap"].ask("stop")

    assert daemon.expect("leak cleared", target="mmap")["reason"].startswith("bounded: grew")
    assert len(daemon.events("leak detected", target="mmap")) == 1
    assert daemon.metric("leaking", target="mmap") == 0

    wait_for(lambda: json.loads((folder / "incident.json").read_text())["cleared_at"])
