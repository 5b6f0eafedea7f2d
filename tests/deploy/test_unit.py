"""The unit and its grants, as systemd reads them. tests/guest runs them."""

import re
import shutil
import subprocess

import pytest

from tests.support.tools import ROOT, need

UNITS = ROOT / "systemd"
GRANTS = sorted(path.stem for path in UNITS.glob("grants/*.conf"))


def analyze(folder, verb, *grants, edit=lambda text: text):
    """`verify` wants the programs to exist, so they are replaced by one that does."""
    text = (UNITS / "memwatchdog.service").read_text()
    (unit := folder / "memwatchdog.service").write_text(
        edit(text.replace("/opt/memwatchdog/current/bin/memwatchdog", need("true")))
    )
    (drop_ins := folder / "memwatchdog.service.d").mkdir()
    for grant in grants:
        shutil.copy(UNITS / f"grants/{grant}.conf", drop_ins)
    return systemd_analyze(*verb.split(), unit)


def systemd_analyze(*arguments):
    command = [need("systemd-analyze"), "--man=no", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def complaints(done):
    """A misspelt key is only a warning, and the machine's own units have theirs."""
    assert done.returncode == 0, done.stdout
    return [line for line in done.stdout.split("\n") if "memwatchdog" in line]


def exposure(folder, *grants):
    report = analyze(folder, "security --offline=true", *grants).stdout
    return float(re.search(r"Overall exposure level .*: (\d+\.\d)", report)[1])


def test_systemd_understands_every_line(tmp_path):
    assert complaints(analyze(tmp_path, "verify", *GRANTS)) == []
    assert complaints(systemd_analyze("verify", *UNITS.glob("restart/*@.*"))) == []


def test_a_misspelt_key_would_be_noticed(tmp_path):
    done = analyze(tmp_path, "verify", edit=lambda text: text.replace("WatchdogSec", "WatchDogSec"))
    assert "WatchDogSec" in complaints(done)[0]


def test_the_exposure_is_at_most_3_and_each_grant_is_counted(tmp_path_factory):
    bare = exposure(tmp_path_factory.mktemp("bare"))
    assert bare < exposure(tmp_path_factory.mktemp("all"), *GRANTS)
    assert bare < exposure(tmp_path_factory.mktemp("usual"), "dumps", "tracing", "nvmap") <= 3.0


@pytest.mark.parametrize("grant", GRANTS)
def test_a_grant_is_documented_with_all_that_it_adds(grant):
    page = (ROOT / "docs/security.md").read_text()
    (row,) = re.findall(rf"^\| `{grant}` \|.*", page, re.MULTILINE)
    text = (UNITS / f"grants/{grant}.conf").read_text()
    settings = dict(re.findall(r"^(\w+)=(.*)", text, re.MULTILINE))
    assert settings.get("AmbientCapabilities") == settings.get("CapabilityBoundingSet")
    for key in ("AmbientCapabilities", "SystemCallFilter"):
        assert all(f"`{word}`" in row for word in settings.get(key, "").split())
