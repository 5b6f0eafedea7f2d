"""A command that `watch` or `check` has started, with everything that it starts in turn."""

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

from memwatchdog.model.errors import CannotDo

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_S = 5.0


class Command:
    """It shares our standard input and process group, so a terminal treats it as usual."""

    def __init__(self, argv: Sequence[str], stdout: int | None, stderr: int | None) -> None:
        # Orphans then become our children, so a service that daemonises is not lost from sight.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        try:
            self._child = subprocess.Popen(argv, stdout=stdout, stderr=stderr, close_fds=False)
        except OSError as error:
            raise CannotDo(
                f"Cannot run {argv[0]}: {error.strerror}", "Check the command after --"
            ) from None
        self.pid = self._child.pid

    @property
    def status(self) -> int | None:
        """The command's own exit status, negative for a signal; None while it runs."""
        return self._child.returncode

    def is_running(self) -> bool:
        """Reap what has exited, and say whether any of the family is left."""
        try:
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == self.pid:
                    self._child.returncode = os.waitstatus_to_exitcode(reaped[1])
        except ChildProcessError:
            return False
        return True

    def pass_on(self, number: int) -> None:
        if self.status is None and not (number in (signal.SIGINT, signal.SIGQUIT) and _has_keys()):
            with suppress(PermissionError):
                os.kill(self.pid, number)  # Only we reap it, so the pid is still its own.

    def end(self, *, signalled: bool) -> None:
        """Ask, then insist. A command that was `signalled` first gets time to act on that."""
        deadline = time.monotonic() + _GRACE_S * signalled
        while self.is_running() and self.status is None and time.monotonic() < deadline:
            time.sleep(0.02)
        for number in (signal.SIGTERM, signal.SIGKILL):
            told: set[psutil.Process] = set()
            deadline = time.monotonic() + _GRACE_S
            while self.is_running() and time.monotonic() < deadline:
                for member in set(psutil.Process().children(recursive=True)) - told:
                    told.add(member)
                    with suppress(psutil.Error):
                        member.send_signal(number)
                time.sleep(0.02)


def _has_keys() -> bool:
    """Whether we are a terminal's foreground job: its Ctrl-C has then reached the command too."""
    for descriptor in range(3):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
