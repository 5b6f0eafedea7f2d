"""Finds out whether a process's seccomp filter would kill it for being paused.

After any stop, the kernel resumes a timed sleep through restart_syscall. An allowlist written
without that call kills the process for it.
"""

import os
from contextlib import suppress

from memwatchdog.evidence.dump.access import CAP_SYS_ADMIN, has_capability
from memwatchdog.evidence.dump.elfcore import ARCHITECTURES
from memwatchdog.evidence.dump.pause import Pauser
from memwatchdog.evidence.job import Job, Refused
from memwatchdog.model.errors import CannotDo
from memwatchdog.probe.procfs import ProcFS

_FILTER_MODE = "2"


def has_filter(procfs: ProcFS, pid: int) -> bool:
    """Each thread has its own filters."""
    with suppress(OSError):
        for tid in os.listdir(procfs.path(pid, "task")):
            with suppress(CannotDo):
                if procfs.status(int(tid)).get("Seccomp") == _FILTER_MODE:
                    return True
    return False


def filter_warning(job: Job) -> str | None:
    if not has_filter(job.procfs, job.pid):
        return None
    risk = (
        f"Process {job.pid} has a seccomp filter. A pause kills it if that forbids restart_syscall"
    )
    if _can_read_filters(job.procfs):
        return f"{risk}, so the filter is checked first."
    return (
        f"{risk}, which cannot be checked without CAP_SYS_ADMIN. The default filters of Docker, "
        "Kubernetes and systemd allow it."
    )


def require_survives_pause(job: Job) -> None:
    """Raise if a filter is known to kill. Reading one stops its thread for a moment."""
    procfs = job.procfs
    if not (_can_read_filters(procfs) and has_filter(procfs, job.pid)):
        return
    if procfs.stat(job.thread).state == "T":  # Someone else has stopped it, and it must stay so.
        return
    with Pauser(job) as pauser:
        is_fatal = pauser.order("judge_filters")
    if is_fatal:
        raise Refused(
            f"A pause would kill process {job.pid}: its seccomp filter forbids restart_syscall",
            "Allow that call in the filter, or use the methods heap and blame, which do not pause",
        )


def _can_read_filters(procfs: ProcFS) -> bool:
    """The kernel shows a filter only to an administrator who is under none."""
    return (
        os.uname().machine in ARCHITECTURES
        and has_capability(procfs, CAP_SYS_ADMIN)
        and procfs.status(os.getpid()).get("Seccomp") == "0"
    )
