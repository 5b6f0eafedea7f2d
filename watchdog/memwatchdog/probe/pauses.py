"""Markers for processes that gdb is about to stop, so that none stays stopped after a crash.

gdb attaches by sending SIGSTOP. If it dies before it has collected that signal, the process stops
for good. A marker is locked for as long as anything that took part in the capture lives.
"""

import fcntl
import os
import signal
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from memwatchdog.model.errors import CannotDo
from memwatchdog.model.process import ProcessKey
from memwatchdog.probe.procfs import ProcFS

_PREFIX = ".paused_"
_PATIENCE_S = 1.0  # A killed gdb needs a moment to die.


def marker_path(state_dir: Path, key: ProcessKey) -> Path:
    """The name says it all, so a marker is never half written and needs no disk space."""
    return state_dir / f"{_PREFIX}{key.boot_id}_{key.pid}_{key.start_ticks}"


@contextmanager
def marked(state_dir: Path, key: ProcessKey) -> Iterator[int]:
    """Yield the descriptor of a locked marker. Whoever sees the process run again removes it."""
    flags = os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    descriptor = os.open(marker_path(state_dir, key), flags, 0o600)
    try:
        if not _lock(descriptor, time.monotonic() + _PATIENCE_S):
            raise CannotDo(f"Another capture of process {key.pid} is running", "Let it finish")
        yield descriptor
    finally:
        os.close(descriptor)


def resume(procfs: ProcFS, key: ProcessKey) -> bool:
    """Send SIGCONT, unless the process is gone.

    Its state is no guide: a thread that has taken SIGSTOP from its queue shows as running until it
    is next scheduled. SIGCONT cancels that stop too.
    """
    with ExitStack() as stack, suppress(ProcessLookupError):
        pidfd = None
        with suppress(OSError, AttributeError):  # Linux 5.3 brought pidfds.
            pidfd = os.pidfd_open(key.pid)
            stack.callback(os.close, pidfd)
        if not procfs.is_running(key):
            return False
        if pidfd is None:
            os.kill(key.pid, signal.SIGCONT)
        else:
            signal.pidfd_send_signal(pidfd, signal.SIGCONT)
        return True
    return False


def resume_abandoned(procfs: ProcFS, state_dir: Path) -> list[int]:
    """Act on the markers that dead captures left, and return the pids that were resumed.

    A marker that cannot be acted on stays, for a caller with more privilege.
    """
    resumed = []
    deadline = time.monotonic() + _PATIENCE_S
    for path, key in markers(state_dir):
        with suppress(OSError, CannotDo), ExitStack() as stack:
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            stack.callback(os.close, descriptor)
            if _lock(descriptor, deadline) and os.fstat(descriptor).st_nlink:
                if resume(procfs, key):
                    resumed.append(key.pid)
                path.unlink()
    return resumed


def markers(state_dir: Path) -> Iterator[tuple[Path, ProcessKey]]:
    """Yield the markers in a folder, but none that a stranger left in one such as /tmp."""
    for path in sorted(state_dir.glob(f"{_PREFIX}*")):
        with suppress(OSError, ValueError):
            boot_id, pid, start_ticks = path.name.removeprefix(_PREFIX).split("_")
            info = path.lstat()
            trusted = info.st_uid in (0, os.geteuid(), state_dir.stat().st_uid)
            if trusted and stat.S_ISREG(info.st_mode) and 0 < int(pid) < 2**31:
                yield path, ProcessKey(boot_id, int(pid), int(start_ticks))


def _lock(descriptor: int, deadline: float) -> bool:
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.01)
        else:
            return True
