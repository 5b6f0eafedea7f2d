"""The process that the daemon starts to add evidence and the page to an incident."""

import subprocess

from memwatchdog.model.verdict import AlertKind
from memwatchdog.store import incidents
from tests.support.dumps import CHILD, is_free, open_incident, subject_program


def complete(folder, **options):
    done = subprocess.run([*CHILD, folder], capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return {one.method.value: one for one in incidents.load(folder).artifacts}


def test_a_method_that_fails_does_not_cost_the_others(start, tmp_path):
    subject = start(subject_program(), 1, 0, 1)
    folder = open_incident(tmp_path, subject.pid, "gcore", "heap", "core")
    artifacts = complete(folder, env={"PATH": str(tmp_path)})

    results = {method: one.result for method, one in artifacts.items()}
    assert results == {"heap": "ok", "core": "ok", "gcore": "failed"}
    assert all((folder / name).exists() for one in artifacts.values() for name in one.files)
    assert "gdb is not installed" in (folder / incidents.REPORT).read_text()
    assert complete(folder) == artifacts
    assert is_free(subject.pid)


def test_near_the_limit_the_core_comes_first(start, tmp_path):
    subject = start(subject_program(), 1, 0, 1)
    folder = open_incident(tmp_path, subject.pid, "heap", "core", trigger=AlertKind.LIMIT_NEAR)
    assert list(complete(folder)) == ["core", "heap"]


def test_a_process_that_has_died_still_gets_its_page(start, tmp_path):
    subject = start(subject_program(), 1, 0, 1)
    folder = open_incident(tmp_path, subject.pid, "core")
    subject.kill()
    subject.wait()
    assert "is not running" in complete(folder)["core"].detail
    assert "<h1><em>leaking" in (folder / incidents.REPORT).read_text()
