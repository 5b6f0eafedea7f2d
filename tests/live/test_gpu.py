"""GPU memory through the real NVML bindings and a stand-in for the driver's library."""

import os

from tests.support.daemon import QUICK, target
from tests.support.specimens import build


def test_a_gpu_leak_has_its_own_verdict_and_is_never_added_to_rss(leak, daemon):
    nvml = build("leaks/nvml.c", "-shared", "-fPIC", name="libnvidia-ml.so.1")
    app, bystander = leak("idle", 0), leak("idle", 0)
    watchdog = daemon(
        QUICK + target(pid=app.pid) + target("bystander", pid=bystander.pid),
        env=os.environ
        | {"MEMWATCHDOG_GPU": "true", "LD_LIBRARY_PATH": str(nvml.parent), "GPU_PID": str(app.pid)},
    )

    alert = watchdog.expect("leak detected")

    assert (alert["signal"], alert["pid"]) == ("gpu", app.pid)
    assert "of GPU memory" in alert["summary"]
    assert "8 GiB (GPU 0)" in alert["summary"]
    process = watchdog.process(app.pid)
    assert process["rss_bytes"] < 10 * 2**20 < 100 * 2**20 < process["gpu_bytes"]
    assert watchdog.metric("leaking", pid=app.pid, signal="gpu") == 1
    assert watchdog.metric("leaking", pid=app.pid, signal="memory") == 0
    assert watchdog.metric("gpu_bytes", pid=bystander.pid) is None
