"""A real leak on a real NVIDIA GPU, where there is one."""

import ctypes.util
import os
import sys

import pytest

from tests.support.daemon import QUICK, target
from tests.support.specimens import SOURCES
from tests.support.tools import memwatchdog_json

RATE = 20 * 2**20

pytestmark = pytest.mark.skipif(
    not ctypes.util.find_library("cuda"), reason="there is no NVIDIA GPU"
)


def test_blame_names_the_line_above_the_real_driver(start):
    script = SOURCES / "gpu/cuda_leak.py"
    found = memwatchdog_json("blame", start(sys.executable, script, RATE).pid)

    culprit = found["culprits"][0]
    assert (culprit["memory"], culprit["block_bytes"]) == ("gpu", 2 * 2**20), found
    assert culprit["bytes_per_second"] == pytest.approx(RATE, rel=0.3)
    assert found["source"]["file"] == str(script)


def test_a_cuda_leak_is_found_and_its_neighbour_is_not_accused(start, daemon):
    app, steady = (start(sys.executable, SOURCES / "gpu/cuda_leak.py", rate) for rate in (RATE, 0))
    watchdog = daemon(
        QUICK + target(pid=app.pid) + target("steady", pid=steady.pid),
        env=os.environ | {"MEMWATCHDOG_GPU": "true"},
    )

    watchdog.expect("leak detected", pid=app.pid)

    watchdog.process(app.pid, lambda process: process["signal"] == "gpu")
    process = watchdog.ticks(app.pid, 100)  # By now the driver's heap leaks too.
    assert (process["signal"], process["verdict"]) == ("gpu", "leaking")
    assert process["signals"]["gpu"]["slope_per_second"] == pytest.approx(RATE, rel=0.1)
    assert process["forecast"]["limit"].startswith("GPU")
    assert process["memory_bytes"] < process["gpu_bytes"]
    assert watchdog.process(steady.pid)["signals"]["gpu"]["verdict"] == "stable"
