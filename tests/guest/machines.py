"""Emulated machines with no network, whose root shell a test drives over a serial port.

with systemd_guest(tmp_path) as guest:
    guest.run("systemctl is-system-running")
"""

import base64
import json
import os
import queue
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from tests.guest.images import append_cpio, arm_image, systemd_image
from tests.support.tools import need

AGENT = Path(__file__).with_name("agent.sh")
PULSE = Path(__file__).with_name("pulse.sh")
PATIENCE_S = 600  # Emulation on a busy machine.

ARM_INIT = """\
#!/bin/busybox sh
/bin/busybox mkdir -p /proc /sys /dev /tmp /applets
/bin/busybox --install -s /applets; /bin/busybox ln -s /bin/busybox /bin/sh
export PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin:/applets HOME=/tmp
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
chmod 755 /; chmod 1777 /tmp; ldconfig; ip link set lo up
exec sh /share/agent.sh /dev/ttyAMA0
"""


@contextmanager
def systemd_guest(share, *, packages=(), memory="3G", cpus=2):
    """Boot x86_64 Debian with systemd and cgroup v2, on a disk that forgets what is written.

    The folder `share` is /share in the guest, and both sides can write to it. On a busy host one
    processor is quicker than two, which spin while they wait for each other.
    """
    image = systemd_image(packages)
    shutil.copy(AGENT, share)
    shutil.copy(PULSE, share)
    kernel = "root=/dev/vda rw console=ttyS0 quiet panic=-1 modules_load=9pnet_virtio,9p"
    kernel += " systemd.mask=serial-getty@ttyS0.service"  # It would hang up on the pulse.
    with Guest(
        share,
        *(need("qemu-system-x86_64"), "-m", memory, "-smp", cpus, "-cpu", "Nehalem"),
        *("-kernel", image / "vmlinuz", "-initrd", image / "initrd"),
        *("-append", f"{kernel} mitigations=off no_timer_check"),
        *("-drive", f"file={image}/disk,format=raw,if=virtio,snapshot=on"),
        *("-virtfs", f"local,path={share},mount_tag=share,security_model=none"),
        *("-serial", f"file:{share}/console.log", "-serial", "stdio"),
    ) as guest:
        guest.run("systemd-run --quiet --unit pulse --property CPUWeight=10000 sh /share/pulse.sh")
        yield guest


@contextmanager
def arm_guest(share, *, packages=(), memory="3G"):
    """Boot a Cortex-A72 with gdb, but no Python and no systemd. /share is a copy of `share`."""
    image, top = arm_image(packages), share.with_name(f"{share.name}-initrd")
    shutil.copytree(share, top / "share", symlinks=True)
    shutil.copy(AGENT, top / "share")
    (top / "init").write_text(ARM_INIT)
    (top / "init").chmod(0o755)
    initrd = shutil.copy(image / "initrd", top.with_suffix(".cpio"))
    with open(initrd, "ab") as archive:
        append_cpio(top, archive)
    shutil.rmtree(top)
    with Guest(
        share,
        *(need("qemu-system-aarch64"), "-m", memory, "-M", "virt", "-cpu", "cortex-a72"),
        *("-kernel", image / "vmlinuz", "-initrd", initrd),
        *("-append", "console=ttyAMA0 loglevel=1 panic=-1", "-serial", "stdio"),
    ) as guest:
        os.unlink(initrd)
        yield guest


class Guest:
    """A script counts as run only once its closing line has come, so a dead guest fails a test."""

    def __init__(self, share, *qemu):
        self.share, self._qemu, self._lines = share, qemu, queue.Queue()
        self._unanswered = 1  # The agent greets with a closing line.

    def __enter__(self):
        common = "-accel tcg -nic none -display none -monitor none -no-reboot"
        self._process = subprocess.Popen(
            [*map(str, self._qemu), *common.split()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        try:
            self._answer("booting", PATIENCE_S)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._reader.join()
        self._process.__exit__(None, None, None)

    def attempt(self, script, timeout=PATIENCE_S):
        """Run a script under `bash -e` as root, and return a CompletedProcess."""
        self._process.stdin.write(base64.b64encode(script.encode()) + b"\n")
        self._process.stdin.flush()
        self._unanswered += 1
        return self._answer(script, timeout)

    def run(self, script, timeout=PATIENCE_S):
        """Return the output of a script that must succeed."""
        done = self.attempt(script, timeout)
        assert done.returncode == 0, (
            f"{script}\nexited {done.returncode}:\n{done.stdout}{done.stderr}"
        )
        return done.stdout.strip()

    def json(self, script, timeout=PATIENCE_S):
        return json.loads(self.run(script, timeout))

    def until(self, script, timeout=PATIENCE_S):
        """Run a script again and again until it succeeds, and return its output."""
        deadline = time.monotonic() + timeout
        while (done := self.attempt(script)).returncode:
            assert time.monotonic() < deadline, f"{script}\nnever held:\n{done.stdout}{done.stderr}"
            time.sleep(3)
        return done.stdout.strip()

    def _console(self):
        log = self.share / "console.log"
        return log.read_text(errors="replace")[-4000:] if log.exists() else ""

    def _read(self):
        for line in self._process.stdout:
            self._lines.put(line.decode(errors="replace").strip())
        self._lines.put(None)

    def _answer(self, script, timeout):
        deadline, heard = time.monotonic() + timeout, []
        while self._unanswered:
            try:
                line = self._lines.get(timeout=max(deadline - time.monotonic(), 0))
            except queue.Empty:
                silence = f"no answer in {timeout} s to: {script}\n{heard}\n{self._console()}"
                raise AssertionError(silence) from None
            if line is None:
                self._lines.put(None)
                raise AssertionError(f"the guest ended during: {script}\n{heard}")
            heard.append(line)
            if line.startswith("@status "):
                self._unanswered -= 1
                if self._unanswered:  # The late answer to a script that timed out.
                    heard.clear()

        def stream(name):
            parts = (line.split()[1] for line in heard if line.startswith(f"@{name} "))
            return base64.b64decode("".join(parts)).decode(errors="replace")

        status = int(heard[-1].split()[1])
        return subprocess.CompletedProcess(script, status, stream("stdout"), stream("stderr"))
