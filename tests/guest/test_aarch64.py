"""The offline bundle on an emulated Cortex-A72 that has no Python, and what it then runs."""

import json
import re

import pytest

from memwatchdog.model.units import HOUR, parse_size
from tests.guest import cargo
from tests.guest.images import cached, run
from tests.guest.machines import arm_guest
from tests.guest.service import BRISK
from tests.support.daemon import target
from tests.support.specimens import SOURCES
from tests.support.tools import need

VENDOR = ("libvendor.so", "vendor_process_frame")


def arm_python():
    """Return an archive of conda-forge's Python, which runs from wherever it is unpacked."""
    recipe = ["--platform", "linux-aarch64", "--channel", "conda-forge", "python=3.12"]

    def build(folder):
        run(
            need("micromamba"), "create", "--quiet", "--yes", "--prefix", folder / "python", *recipe
        )
        run("tar", "-C", folder, "--remove-files", "-cf", folder / "python.tar", "python")

    return cached("python", recipe, build) / "python.tar"


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    share = tmp_path_factory.mktemp("share")
    cargo.pack(share, "aarch64", arm_python())
    with arm_guest(share) as guest:
        assert guest.attempt("command -v python3").returncode
        guest.run(cargo.unpack(guest))
        yield guest


@pytest.fixture
def start(guest):
    """Start programs that end with the test."""
    pids = []

    def start(command):
        pids.append(
            guest.run(f"{command} <>/opt/specimens/input >/tmp/{len(pids)}.log 2>&1 & echo $!")
        )
        return int(pids[-1])

    yield start
    guest.attempt(f"kill {' '.join(pids)}")


def server(function, variables=""):
    return f"{variables} /opt/specimens/server -a 200 -e 4 {function}"


def test_the_daemon_alerts_and_keeps_a_core_with_the_marker(guest, start):
    """After a stall of the guest or the core's pause, the leaker makes up for lost time at once.

    For a while its rate then really is another. So it is measured over a minute, before the pause.
    """
    assert guest.run("uname -m") == "aarch64"
    pid = start(f"{cargo.WITH_MARKER} /opt/specimens/leaker heap 100000")
    settings = BRISK.replace('"20s"', '"1m"') + target(comm="leaker", capture=["core"])
    guest.run(f"cat >/tmp/config.toml <<'END'\n{settings}\nEND")
    start("memwatchdog run --config /tmp/config.toml")

    def logged(event):
        search = f"grep -m 1 '{event}' /tmp/1.log || {{ cat /tmp/1.log; false; }}"
        return json.loads(guest.until(search))

    alert, (core,) = logged("leak detected"), logged("evidence captured")["files"]

    hourly = re.search(r"leaking (.*?)/h", alert["summary"])[1]
    assert parse_size(hourly) / HOUR == pytest.approx(100_000, rel=0.25)
    assert (alert["pid"], "heap" in alert["summary"]) == (pid, True)
    assert [one["pids"] for one in guest.json("memwatchdog status --json")["services"]] == [[pid]]
    assert cargo.holds_marker(guest, core)
    guest.until(f"grep -q '<h1.*leaking' $(dirname {core})/report.html")


def test_gdb_reads_the_threads_and_the_heap_from_a_core(guest, start):
    pid = start(f"{cargo.WITH_MARKER} /opt/specimens/leaker arena 10000")
    guest.until("grep ready /tmp/0.log")
    (core,) = guest.json(f"memwatchdog dump {pid} --method core --output /tmp/core --json")["files"]

    shown = guest.run(f"""
        /opt/memwatchdog/current/bin/python -c 'import sys, zstandard
sys.stdout.buffer.write(zstandard.open("{core}").read())' >/tmp/core/plain
        gdb -nx -batch /opt/specimens/leaker /tmp/core/plain \
            -ex 'thread apply all bt' -ex 'x/s *(char **)&marker'
    """)

    assert all(text in shown for text in (" main (", " work (", cargo.MARKER)), shown


def test_the_census_finds_lost_blocks_unreachable(guest, start):
    pid = start("/opt/specimens/leaker heap 1000000")
    guest.until(f"grep -E '^RssAnon:[[:space:]]+[0-9]{{5}}' /proc/{pid}/status")
    guest.run(f"kill -STOP {pid}")  # It leaks by the clock, faster than emulation can read.

    census = guest.json(f"memwatchdog dump {pid} --method heap --output /tmp/heap --json")

    guest.run(f"kill -CONT {pid}")
    assert census["in_use_bytes"] >= census["unreachable_bytes"] > 8_000_000 > census["free_bytes"]


@pytest.mark.parametrize("variables", ["", "LD_PRELOAD=libjemalloc.so.2"])
def test_blame_names_the_library_and_not_the_decoy(guest, start, variables):
    pid = start(server("vendor_process_frame", variables))

    found = guest.json(f"memwatchdog blame {pid} --duration 45s --json")

    assert (found["method"], found["finding"]) == ("breakpoints", "leak"), found
    assert [(one["library"], one["function"]) for one in found["culprits"]] == [VENDOR]
    assert found["culprits"][0]["bytes_per_call"] == pytest.approx(1000, rel=0.2)
    guest.run(f"kill -0 {pid}")


def test_blame_names_who_keeps_gpu_memory_and_the_bytes_of_a_call(guest, start):
    pid = start("/opt/specimens/server -a 200 -e 40 -l /opt/specimens/libengine.so cudaResize")
    guest.until("grep ready /tmp/0.log")

    found = guest.json(f"memwatchdog blame {pid} --duration 45s --json")

    named = [(one["library"], one["function"], one["memory"]) for one in found["culprits"]]
    assert named == [("libengine.so", "cudaResize", "gpu")], found
    assert found["culprits"][0]["bytes_per_call"] == pytest.approx(65536, rel=0.2)


def test_uprobes_blame_a_quiet_program(guest, start):
    """Emulated, a uprobe costs so much that the decoy's 200 allocations a second are too many."""
    pid = start("/opt/specimens/leaker heap 150000")

    found = guest.json(f"memwatchdog blame {pid} --method uprobes --duration 45s --json")

    assert (found["method"], found["finding"]) == ("uprobes", "leak"), found["notes"]
    assert [one["library"] for one in found["culprits"]] == ["leaker"]
    guest.run(f"kill -0 {pid}")


def test_blame_names_the_python_line_and_the_list(guest, start):
    lines = (SOURCES / "guest/hoarder.py").read_text().splitlines()
    (line,) = (number for number, text in enumerate(lines, 1) if text.endswith("# The leak."))
    pid = start("/opt/memwatchdog/current/bin/python /opt/specimens/hoarder.py")
    guest.until("grep ready /tmp/0.log")

    found = guest.json(f"memwatchdog blame {pid} --duration 45s --json")

    assert found["finding"] == "leak", found
    assert (found["source"]["file"].rpartition("/")[2], found["source"]["line"]) == (
        "hoarder.py",
        line,
    )
    assert found["objects"][0]["holder"].endswith(".kept")
    guest.run(f"kill -0 {pid}")


def test_a_healthy_program_is_not_blamed(guest, start):
    pid = start(server("vendor_balanced"))
    found = guest.json(f"memwatchdog blame {pid} --duration 30s --json")
    assert (found["finding"], found["culprits"]) == ("none", [])
