"""Debian systems for the virtual machines, built once and kept under build/guests."""

import fcntl
import hashlib
import shutil
import subprocess
from pathlib import Path

from tests.support.tools import ROOT, need, need_root

CACHE = ROOT / "build/guests"
SUITE = "bookworm"

SYSTEMD = "systemd-sysv dbus udev kmod polkitd linux-image-amd64 python3 gdb procps iproute2 curl"
CONTAINERS = (
    "buildah podman crun catatonit containerd runc containernetworking-plugins iptables apparmor"
)
# No Python: the installer has to bring one.
BARE_ARM = "busybox-static linux-image-arm64 gdb bash libc-bin libstdc++6 libjemalloc2"

AGENT_UNIT = """\
[Service]
ExecStartPre=mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=mmap share /share
ExecStart=sh /share/agent.sh /dev/ttyS1
Environment=HOME=/root
OOMScoreAdjust=-900
OOMPolicy=continue
TasksMax=infinity
[Unit]
SuccessAction=poweroff-force
FailureAction=poweroff-force
"""


def systemd_image(packages=()):
    """Return a folder with `vmlinuz`, `initrd` and `disk`: x86_64, systemd, container runtimes."""
    wanted = [*SYSTEMD.split(), *CONTAINERS.split(), *packages]

    def build(folder):
        root = bootstrap(folder / "root", "amd64", "apt", wanted)
        units = root / "etc/systemd/system"
        (units / "agent.service").write_text(AGENT_UNIT)
        (units / "multi-user.target.wants/agent.service").symlink_to("../agent.service")
        for name in ("containerd", "podman", "podman-auto-update", "podman-restart"):
            for link in units.glob(f"*.wants/{name}.*"):
                link.unlink()  # Whoever needs one starts it.
        (root / "share").mkdir()
        (root / "etc/hostname").write_text("guest\n")
        (root / "etc/hosts").write_text("127.0.0.1 localhost guest\n")
        (root / "etc/fstab").write_text("/dev/vda / ext4 defaults 0 0\n")
        next(root.glob("boot/vmlinuz-*")).rename(folder / "vmlinuz")
        next(root.glob("boot/initrd.img-*")).rename(folder / "initrd")
        run(need("mke2fs"), "-q", "-t", "ext4", "-d", root, folder / "disk", "12G")
        shutil.rmtree(root)

    return cached("x86_64", [*wanted, AGENT_UNIT], build)


def arm_image(packages=()):
    """Return a folder with `vmlinuz` and `initrd`: aarch64, unpacked but not configured."""
    wanted = [*BARE_ARM.split(), *packages]

    def build(folder):
        root = bootstrap(folder / "root", "arm64", "extract", wanted)
        next(root.glob("boot/vmlinuz-*")).rename(folder / "vmlinuz")
        for unused in ("lib/modules", "usr/lib/modules", "usr/share/doc", "usr/share/locale"):
            shutil.rmtree(root / unused, ignore_errors=True)
        with open(folder / "initrd", "wb") as initrd:
            append_cpio(root, initrd)
        shutil.rmtree(root)

    return cached("aarch64", wanted, build)


def cached(name, recipe, build):
    """Return the folder that `build` fills for this recipe. A build cut short starts again."""
    digest = hashlib.sha256(repr((SUITE, recipe)).encode()).hexdigest()[:10]
    folder = CACHE / f"{name}-{digest}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / "complete").touch()
    return folder


def bootstrap(root, architecture, variant, packages):
    need_root("Building a guest")
    options = [f"--arch={architecture}", f"--variant={variant}", f"--include={','.join(packages)}"]
    options.append("--dpkgopt=force-unsafe-io")
    run(need("mmdebstrap"), "--quiet", *options, SUITE, root, *mirror())
    return Path(root)


def mirror():
    """Where this machine gets Debian from. On another distribution, mmdebstrap chooses."""
    query = ["--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]
    return run(need("apt-get"), "indextargets", *query).split()[:1]


def append_cpio(folder, archive):
    names = "\0".join(str(path.relative_to(folder)) for path in sorted(folder.rglob("*")))
    command = [need("cpio"), "--quiet", "--null", "-o", "-H", "newc"]
    subprocess.run(command, cwd=folder, input=names.encode(), stdout=archive, check=True)


def run(*argv, **options):
    """Run a program on the host, and return what it printed."""
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{argv[0]} failed:\n{done.stdout}{done.stderr}"
    return done.stdout
