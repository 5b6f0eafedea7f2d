"""Inputs past their limits are refused before they can fill memory."""

import subprocess

import pytest

from tests.support.tools import MEMWATCHDOG, need

READERS = {
    "settings": ["run", "--config"],
    "smaps": ["inspect"],
    "series": ["analyze"],
    "series for a page": ["report", "--output", "page.html"],
    "log": ["triage"],
}


def refusal(*arguments, cwd):
    capped = [need("prlimit"), f"--data={320 * 2**20}", MEMWATCHDOG, *map(str, arguments)]
    done = subprocess.run(capped, capture_output=True, text=True, cwd=cwd)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    return done.stderr


@pytest.fixture
def terabyte(tmp_path):
    with (tmp_path / "incident.json").open("wb") as file:
        file.truncate(2**40)
    return tmp_path / "incident.json"


@pytest.mark.parametrize("reader", READERS)
def test_a_huge_file_and_an_endless_one(reader, terabyte, tmp_path):
    assert "limit of" in refusal(*READERS[reader], terabyte.rename(tmp_path / "file"), cwd=tmp_path)
    assert "iB" in refusal(*READERS[reader], "/dev/zero", cwd=tmp_path)


def test_a_huge_incident(terabyte, tmp_path):
    assert "limit of 16 MiB" in refusal("report", tmp_path, "--output", "page.html", cwd=tmp_path)
