"""No capture may get a process killed that is near its memory limit."""

import json
import subprocess
import tempfile
from pathlib import Path

import pytest

from memwatchdog.model.rules import CaptureMethod
from memwatchdog.model.units import MIB
from memwatchdog.store import incidents
from tests.support.full_cgroups import full_cgroup
from tests.support.tools import wait_for

METHODS = [method.value for method in CaptureMethod]


@pytest.mark.parametrize("as_daemon", [False, True], ids=["command", "daemon"])
def test_inside_a_full_cgroup_every_method_is_refused_with_the_remedy(tmp_path, as_daemon):
    with full_cgroup(256 * MIB, 0.95) as full:
        for method in METHODS:
            done = full.capture(method, tmp_path / method, inside=True, as_daemon=as_daemon)
            assert done.returncode == 3
            assert "from outside that limit" in done.stderr
        assert (full.is_alive(), full.oom_kills) == (True, 0)


def test_with_less_room_than_python_needs_it_is_we_who_are_killed(tmp_path):
    with full_cgroup(128 * MIB, 0.968) as full:
        done = full.capture("core", tmp_path, inside=True)
        assert done.returncode in (3, -9)
        assert full.is_alive()


def test_inside_a_cgroup_a_core_and_a_census_work_within_the_room(tmp_path):
    with full_cgroup(384 * MIB, 0.8) as full:
        for method in ("core", "live-core", "heap"):
            done = full.capture(method, tmp_path, inside=True)
            assert done.returncode == 0, done.stderr
        census = json.loads((tmp_path / f"heap.{full.process.pid}.json").read_text())
        assert census["in_use_bytes"] > 300 * MIB
        assert (full.is_alive(), full.oom_kills) == (True, 0)


def test_the_daemon_records_a_refusal_and_still_writes_the_page(tmp_path):
    with full_cgroup(320 * MIB, 0.8) as full:
        assert full.capture("gdb", tmp_path, inside=True, as_daemon=True).returncode == 0
    [folder] = (tmp_path / "incidents").iterdir()
    [artifact] = incidents.load(folder).artifacts
    assert artifact.result == "refused"
    assert "from outside that cgroup" in (folder / incidents.REPORT).read_text()


def test_a_core_on_tmpfs_counts_as_memory():
    with (
        full_cgroup(320 * MIB, 0.8) as full,
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
    ):
        done = full.capture("core", folder, inside=True)
        assert done.returncode == 3
        assert "is on tmpfs" in done.stderr
        assert (full.is_alive(), full.oom_kills, list(Path(folder).iterdir())) == (True, 0, [])


def test_from_outside_gcore_is_refused_for_the_pages_it_would_fault_in_and_core_is_not(tmp_path):
    with full_cgroup(128 * MIB, 0.97) as full:
        done = full.capture("gcore", tmp_path, inside=False)
        assert done.returncode == 3
        assert "Use the method core" in done.stderr
        assert full.capture("core", tmp_path, inside=False).returncode == 0
        assert (full.is_alive(), full.oom_kills) == (True, 0)


def test_a_capture_gives_way_when_the_process_takes_the_room(tmp_path):
    with full_cgroup(256 * MIB, 0.3) as full:
        command = full.command("blame", tmp_path, inside=True)
        command[-1] = "5m"
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as capture:
            try:
                status = Path(f"/proc/{capture.pid}/status")
                wait_for(lambda: "perf_event" in subprocess.getoutput(f"ls -l {status.parent}/fd"))
                assert Path(f"/proc/{capture.pid}/oom_score_adj").read_text() == "1000\n"
                while capture.poll() is None and full.free_bytes > 3.5 * MIB:
                    full.process.ask("grow")
                complaint = capture.communicate(timeout=60)[1]
            finally:
                capture.kill()
        assert "abandoned before memory ran out" in complaint
        assert (capture.returncode, full.is_alive(), full.oom_kills) == (3, True, 0)
