"""Says why the kernel keeps a process's smaps from us, and what would change that."""

import os
from pathlib import Path

from memwatchdog.model.text import printable
from memwatchdog.probe.machine import read_small

_CAP_SYS_PTRACE = 1 << 19
_ENFORCED = " (enforce)"


def remedy(proc_root: Path, pid: int) -> str:
    """Reads only files that anyone may, so that the kernel has no further denial to log."""
    ours, theirs = (_status(proc_root, who) for who in ("self", pid))
    remedies = []
    if not _capabilities(ours, b"CapEff") & _CAP_SYS_PTRACE:
        remedies.append(_for_credentials(ours, theirs))
    profile = _apparmor_label(proc_root, "self")
    if profile.endswith(_ENFORCED) and profile != _apparmor_label(proc_root, pid):
        remedies.append(
            f"run the daemon outside the AppArmor profile {profile.removesuffix(_ENFORCED)} "
            "(the chart's appArmorProfile)"
        )
    return ", and ".join(filter(None, remedies)) or (
        "run the daemon with CAP_SYS_PTRACE in the process's user namespace, and look for "
        "denials in the kernel's log"
    )


def _for_credentials(ours: dict[bytes, bytes], theirs: dict[bytes, bytes]) -> str | None:
    """The same user is not enough: the reader must also hold every capability of the process."""
    if _capabilities(theirs, b"CapPrm") & ~_capabilities(ours, b"CapEff"):
        return "run the daemon with CAP_SYS_PTRACE, or the process without capabilities"
    if any(ours.get(ids) != theirs.get(ids) for ids in (b"Uid", b"Gid")):
        return "run the daemon as the process's user and group, or with CAP_SYS_PTRACE"
    return None


def _status(proc_root: Path, who: int | str) -> dict[bytes, bytes]:
    lines = read_small(f"{proc_root}/{who}/status").split(b"\n")
    return {name: value.strip() for name, _, value in (line.partition(b":") for line in lines)}


def _capabilities(status: dict[bytes, bytes], which: bytes) -> int:
    return int(status.get(which, b"0"), 16)


def _apparmor_label(proc_root: Path, who: int | str) -> str:
    """Return "cri-containerd.apparmor.d (enforce)" or "unconfined"."""
    return printable(os.fsdecode(read_small(f"{proc_root}/{who}/attr/current", 256).strip(b"\0\n")))
