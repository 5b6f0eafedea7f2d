"""Programs and data that tests need from outside the project."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / "build/tools"
MEMWATCHDOG = str(Path(sys.executable).with_name("memwatchdog"))
CGROUP_LIMIT = 96 * 2**20
"""That of the `limited` fixture."""


def unavailable(reason):
    """Skip on a developer's machine; fail in CI, where a skip would hide a broken set-up."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need(program):
    """Return the path of a system program, or of one that .ci/deploy-tools installed."""
    found = shutil.which(program, path=TOOLS / "bin") or shutil.which(program)
    return found or unavailable(f"{program} is missing; `make test` installs it")


def need_root(why):
    if os.geteuid():
        unavailable(f"{why} takes root")


def public_data(name):
    """Return a file of other people's data, which may lie beside the project but never in it."""
    path = Path(os.environ.get("MEMWATCHDOG_TEST_DATA", ROOT.parent / "shared/data")) / name
    if not path.exists():
        pytest.skip(f"optional public data is absent: {name}")
    return path


def memwatchdog(*arguments, **options):
    """Run the installed command to its end. Whatever happens, it must show no traceback."""
    done = subprocess.run(
        [MEMWATCHDOG, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def memwatchdog_json(command, *arguments, status=0, **options):
    done = memwatchdog(command, "--json", *arguments, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for(condition, timeout=60, what=None):
    """Return the first true result of `condition`, for states that offer no handshake.

    Asking must not crowd out what is waited for, so a slow condition is asked less often.
    """
    deadline = time.monotonic() + timeout
    while True:
        asked = time.monotonic()
        if result := condition():
            return result
        assert asked < deadline, f"timed out waiting for {what or condition}"
        time.sleep(min(0.1 + 10 * (time.monotonic() - asked), 1))


def jetpack_tool(path):
    """Return one of the old tools that .ci/jetpack-tools installed."""
    found = ROOT / "build/jetpack" / path
    return found if found.exists() else unavailable(f"{found} is missing; `make test` installs it")
