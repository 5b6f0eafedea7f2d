"""The manifests before a real kube-apiserver, with Pod Security on."""

import pytest

from tests.support.kubernetes import api_server, render
from tests.support.tools import ROOT

CAPTURE = {"profile": "capture", "targets": [{"comm": "python3"}]}
FLEET = {
    "image": {"digest": "sha256:" + "ab" * 32},
    "podAnnotations": {"team": "edge"},
    "podLabels": {"tier": "1"},
    "envFrom": [{"secretRef": {"name": "webhook"}}],
    "extraVolumes": [{"name": "trust", "configMap": {"name": "trust"}}],
    "extraVolumeMounts": [{"name": "trust", "mountPath": "/etc/ssl/certs"}],
    "evidence": {"existingClaim": "leaks"},
    "sidecar": {"appContainer": "app"},
}
NODES = {
    "mode": "daemonset",
    "profile": "capture",
    "targets": [{"namespace": "shop", "pod": "web-*", "container": "app"}],
    "appArmorProfile": {"type": "Unconfined"},
    "extraCapabilities": ["SYS_ADMIN"],
}
APPLY = ("apply", "--warnings-as-errors", "--filename=-")
pytestmark = pytest.mark.xdist_group("api-server")


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as run:
        for level in ("restricted", "privileged"):
            labels = {f"pod-security.kubernetes.io/{mode}": level for mode in ("enforce", "warn")}
            metadata = {"name": level, "labels": labels}
            namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
            assert run(*APPLY, manifests=[namespace]).returncode == 0
        yield run


def offer(kubectl, namespace, values):
    manifests = render(values, "--namespace", namespace).values()
    return kubectl(*APPLY, "--dry-run=server", manifests=manifests)


@pytest.mark.parametrize(
    ("namespace", "values"),
    [
        ("restricted", {"dashboard": {"enabled": True}}),
        ("restricted", {"sidecar": {"native": False, "runAsUser": 2000}}),
        ("restricted", FLEET),
        ("privileged", FLEET | NODES),
        ("privileged", CAPTURE),
        ("privileged", {"mode": "daemonset"}),
        ("privileged", CAPTURE | {"mode": "daemonset", "daemonset": {"hostPath": ""}}),
    ],
)
def test_the_manifests_are_accepted(kubectl, namespace, values):
    done = offer(kubectl, namespace, values)

    assert done.returncode == 0, done.stderr


def test_restricted_does_refuse_the_capture_profile(kubectl):
    assert "violate PodSecurity" in offer(kubectl, "restricted", CAPTURE).stderr


def test_the_patch_fits_a_plain_deployment(kubectl):
    plain = render({"sidecar": {"native": True}}, "--namespace", "restricted")["Deployment"]
    for key in ("initContainers", "volumes", "shareProcessNamespace"):
        del plain["spec"]["template"]["spec"][key]
    assert kubectl(*APPLY, manifests=[plain]).returncode == 0

    done = kubectl(
        *("patch", "deployment", plain["metadata"]["name"], "--namespace=restricted"),
        *("--patch-file", ROOT / "deploy/kubernetes/sidecar-patch.yaml", "--warnings-as-errors"),
        "--output=jsonpath={..initContainers[*].name} {..containers[*].name}",
    )

    assert (done.stdout, done.stderr) == ("memwatchdog app", "")
