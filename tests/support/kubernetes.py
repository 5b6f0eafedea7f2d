"""Helm, and a real kube-apiserver in a network namespace of its own."""

import json
import subprocess
from contextlib import ExitStack, contextmanager

import yaml

from tests.support.tools import ROOT, need, need_root, wait_for

CHART = ROOT / "helm/memwatchdog"


def template(values=None, *flags, chart=CHART):
    argv = [need("helm"), "template", "test", chart, "--values", "-", *flags]
    return subprocess.run(argv, input=json.dumps(values or {}), capture_output=True, text=True)


def render(values=None, *flags, chart=CHART):
    """Return the chart's manifests by kind."""
    done = template(values, *flags, chart=chart)
    assert done.returncode == 0, done.stderr
    return {one["kind"]: one for one in yaml.safe_load_all(done.stdout) if one}


def api_server_flags(folder, seen_as=None):
    """Write a key and the token `test` into a folder, and return the flags that use them."""
    genrsa = [need("openssl"), "genrsa", "-out", folder / "accounts.key"]
    subprocess.run(genrsa, check=True, capture_output=True)
    (folder / "tokens.csv").write_text("test,admin,1,system:masters\n")
    folder = seen_as or folder
    flags = {
        "etcd-servers": "http://127.0.0.1:2379",
        "cert-dir": folder,
        "token-auth-file": f"{folder}/tokens.csv",
        "service-account-key-file": f"{folder}/accounts.key",
        "service-account-signing-key-file": f"{folder}/accounts.key",
        "service-account-issuer": "https://127.0.0.1",
        "service-cluster-ip-range": "10.0.0.0/24",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
    }
    return [f"--{name}={value}" for name, value in flags.items()]


@contextmanager
def api_server(folder):
    """Yield a function that runs kubectl against it."""
    need_root("a network namespace")
    with ExitStack() as running:

        def start(*argv, **options):
            process = subprocess.Popen(argv, stderr=subprocess.DEVNULL, **options)
            running.enter_context(process)
            running.callback(process.kill)
            return process

        hold = f"{need('ip')} link set lo up && echo ready && exec cat"
        network = start(need("unshare"), "--net", "sh", "-c", hold, stdin=-1, stdout=-1)
        assert network.stdout.readline() == b"ready\n"
        inside = ("nsenter", "--net", "--target", str(network.pid))
        start(*inside, need("etcd"), "--data-dir", folder / "etcd", "--unsafe-no-fsync")
        start(*inside, need("kube-apiserver"), *api_server_flags(folder))
        login = ("--server=https://127.0.0.1:6443", "--token=test", "--insecure-skip-tls-verify")
        local = ("--kubeconfig=/dev/null", f"--cache-dir={folder}/cache")

        def kubectl(*arguments, manifests=()):
            argv = [*inside, need("kubectl"), *login, *local, *map(str, arguments)]
            text = yaml.safe_dump_all(manifests)
            return subprocess.run(argv, input=text, capture_output=True, text=True)

        wait_for(lambda: kubectl("get", "--raw", "/readyz").returncode == 0, 100)
        yield kubectl
