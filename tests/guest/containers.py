"""Container images, built on this machine without a registry and kept under build/guests."""

import hashlib
import shutil
import ssl
import subprocess
from pathlib import Path

from tests.guest.images import bootstrap, cached, run
from tests.support.tools import ROOT, need

REPOSITORY = "localhost/memwatchdog"
SANDBOX = "localhost/sandbox:1"


def product_image(tag):
    """Return an archive of deploy/Containerfile's image, on a Debian base made from packages."""
    base = cached("base", "apt", lambda folder: bootstrap(folder / "root", "amd64", "apt", ["apt"]))

    def build(folder):
        with Buildah(folder) as buildah:
            buildah.build("localhost/base", "FROM scratch\nCOPY . /\n", base / "root")
            buildah.build(
                f"{REPOSITORY}:{tag}",
                (ROOT / "deploy/Containerfile").read_text(),
                ROOT,
                *("--build-arg", "BASE=localhost/base", *pip_settings(folder)),
            )
            buildah.export(f"{REPOSITORY}:{tag}")

    folder = cached("image", [tag, digest_of_inputs()], build)
    for older in folder.parent.glob("image-*/image.tar"):  # Any edit of the source makes one.
        if older.parent != folder:
            shutil.rmtree(older.parent)
    return folder / "image.tar"


def sandbox_image():
    """Return an archive of a stand-in for Kubernetes' `pause`, which has the same user."""
    recipe = 'FROM scratch\nCOPY pause /\nUSER 65535:65535\nENTRYPOINT ["/pause", "-P"]\n'

    def build(folder):
        (context := folder / "context").mkdir()
        shutil.copy(need("catatonit"), context / "pause")
        with Buildah(folder) as buildah:
            buildah.build(SANDBOX, recipe, context)
            buildah.export(SANDBOX)

    return cached("sandbox", [SANDBOX, recipe], build) / "image.tar"


def digest_of_inputs():
    rules = (ROOT / ".dockerignore").read_text().split()
    digest = hashlib.sha256()
    for name in ["deploy/Containerfile", *(rule[1:] for rule in rules if rule[0] == "!")]:
        for path in [ROOT / name, *sorted((ROOT / name).rglob("*"))]:
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(bytes(path.relative_to(ROOT)) + path.read_bytes())
    return digest.hexdigest()


def pip_settings(folder):
    """Return flags that lend the build this machine's package index and certificates."""
    listed = subprocess.run(["python3", "-m", "pip", "config", "list"], capture_output=True)
    settings = dict(line.split("=", 1) for line in listed.stdout.decode().splitlines())
    index = settings.get(":env:.index-url") or settings.get("global.index-url")
    lines, mounts = ["[global]"], {folder / "pip.conf": "/etc/pip.conf"}
    if index:
        lines.append("index-url = " + index.strip("'"))
    if certificates := ssl.get_default_verify_paths().cafile:
        lines.append("cert = /run/certificates")
        mounts[Path(certificates).resolve()] = "/run/certificates"
    (folder / "pip.conf").write_text("\n".join(lines))
    return [f"--volume={source}:{place}:ro" for source, place in mounts.items()]


class Buildah:
    """Needs neither a container runtime nor overlay mounts. Only what is exported is kept."""

    def __init__(self, folder):
        self._folder, self._storage = folder, folder / "storage"

    def __enter__(self):
        return self

    def __exit__(self, *error):
        shutil.rmtree(self._storage, ignore_errors=True)

    def build(self, name, containerfile, context, *flags):
        how = ("--isolation=chroot", "--pull-never", "--file=-", f"--tag={name}")
        self._run("build", *how, *flags, context, input=containerfile)

    def export(self, name):
        self._run("push", name, f"docker-archive:{self._folder}/image.tar:{name}")

    def _run(self, *arguments, **options):
        places = (f"--root={self._storage}/root", f"--runroot={self._storage}/run")
        run(need("buildah"), "--storage-driver=vfs", *places, *arguments, **options)
