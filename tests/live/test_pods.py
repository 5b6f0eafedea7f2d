"""A daemon on a node, where cgroups and links in a folder stand for the kubelet's containers."""

import pytest

from tests.support.daemon import QUICK, leaker, target
from tests.support.receiver import Receiver
from tests.support.specimens import Specimen


@pytest.fixture
def replicas(limited, tmp_path):
    """Two pods of one Deployment. The second leaks."""
    (logs := tmp_path / "containers").mkdir()
    with Specimen(leaker(), "idle", 0) as steady, Specimen(leaker(), "heap", 300_000) as leaking:
        cgroups = [limited.with_name(f"cri-containerd-{digit * 64}.scope") for digit in "01"]
        for number, (app, cgroup) in enumerate(zip((steady, leaking), cgroups, strict=True)):
            cgroup.mkdir()
            (cgroup / "cgroup.procs").write_text(str(app.pid))
            (logs / f"web-{number}_shop_app-{str(number) * 64}.log").touch()
        yield logs
    for cgroup in cgroups:
        cgroup.rmdir()


def test_a_service_of_several_pods_keeps_their_namespace_and_names_the_one_that_leaks(
    replicas, daemon
):
    with Receiver() as receiver:
        settings = (
            f'container_logs_dir = "{replicas}"\n{QUICK}[notify]\nwebhook = "{receiver.url}"\n'
        )
        watchdog = daemon(settings + target("web", namespace="shop", pod="web-*"))

        post = receiver.next()

    assert (post["service"], post["namespace"], post["pod"]) == ("web", "shop", "web-1")
    assert " in pod web-1)" in post["text"]
    shared = {"service": "web", "namespace": "shop", "container": "app", "pod": ""}
    assert watchdog.metric("service_processes", **shared) == 2
    assert watchdog.metric("service_rise_per_second", **shared, witness_pod="web-1") > 0
    assert watchdog.metric("watches_node") == 1
