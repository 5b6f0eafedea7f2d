"""GPU memory through the real NVML bindings and a stand-in for the driver's library."""

from tests.support.daemon import QUICK, leaking_gpu, target
from tests.support.receiver import Receiver


def test_a_gpu_leak_has_its_own_verdict_and_is_never_added_to_rss(leak, daemon):
    app, bystander = leak("idle", 0), leak("idle", 0)
    watchdog = daemon(
        QUICK + target(pid=app.pid) + target("bystander", pid=bystander.pid),
        env=leaking_gpu(app.pid),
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


def test_the_webhook_hears_when_the_gpu_will_fill_long_before_the_heap_that_alerted(leak, daemon):
    app = leak("heap", 200_000)
    with Receiver() as receiver:
        notify = f'[notify]\nwebhook = "{receiver.url}"\n'
        daemon(QUICK + notify + target(pid=app.pid), env=leaking_gpu(app.pid, calm_looks=16))

        alert, update = receiver.next(), receiver.next()

    assert (alert["event"], alert["signal"]) == ("alert", "memory")
    assert (update["event"], update["signal"]) == ("update", "gpu")
    assert update["incident"] == alert["incident"]
