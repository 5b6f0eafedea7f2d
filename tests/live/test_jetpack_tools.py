"""The old pip and gdb that Jetsons come with, for real."""

import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.support.dumps import ask_gdb, is_free, subject_program
from tests.support.tools import ROOT, jetpack_tool, memwatchdog_json, need


def test_pip_22_builds_the_whole_package_outside_a_venv(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "watchdog", source / "watchdog", ignore=lambda *_: ["__pycache__"])
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    wanted = {str(path.relative_to(source / "watchdog")) for path in source.glob("*/**/*.*")}
    pip = [need("/usr/bin/python3"), "-m", "pip", "wheel", "--quiet", "--no-deps", source]

    subprocess.run(
        pip, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(jetpack_tool("pip"))}, check=True
    )

    (wheel,) = tmp_path.glob("memwatchdog-*.whl")
    assert {n for n in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in n} == wanted


@pytest.fixture
def dump_with_gdb_8(start, tmp_path):
    def dump(method):
        subject = start(subject_program(), 8, 16, 3)
        (folder := tmp_path / "bin").mkdir()
        (folder / "gdb").symlink_to(jetpack_tool("gdb/bin/gdb"))
        options = ("--method", method, "--output", tmp_path / "out")
        environment = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}
        files = memwatchdog_json("dump", subject.pid, *options, env=environment)["files"]
        assert is_free(subject.pid)
        assert subject.ask("signals") == "0 0"
        return {Path(name).name.replace(f".{subject.pid}", ""): Path(name) for name in files}

    return dump


def test_gdb_8_writes_a_core(dump_with_gdb_8):
    said = ask_gdb(dump_with_gdb_8("gcore")["core"], "thread apply all bt", "print in_heap")

    assert "MARKER-HEAP" in said
    assert said.count(" in worker ") == 3


def test_gdb_8_writes_the_heap_and_every_backtrace(dump_with_gdb_8):
    files = dump_with_gdb_8("gdb")

    assert b"MARKER-HEAP" in files["heap.bin"].read_bytes()
    stacks = files["backtraces.txt"].read_text()
    assert re.findall(r"^Thread (\d+) ", stacks, re.MULTILINE) == ["1", "2", "3", "4", "5"]
    assert len(re.findall(r"^#0 ", stacks, re.MULTILINE)) == 5
