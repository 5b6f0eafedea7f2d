"""Runs a child in a process group of its own, under a deadline."""

import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

_TAIL_BYTES = 2048
_GRACE_S = 0.5
_PR_SET_PDEATHSIG = 1


class Exit(NamedTuple):
    status: int | None
    """None if it was ended at its deadline or at shutdown."""
    output: str
    """The last of what it wrote."""


class Children:
    def __init__(self, *, end_with_us: bool = False) -> None:
        """With `end_with_us`, the kernel ends each child even if we are killed outright."""
        self.stopping = False
        self._end_with_us = end_with_us

    def stop(self) -> None:
        """Have each running `run` end its child. For any thread."""
        self.stopping = True

    def run(
        self,
        argv: Sequence[str],
        timeout_s: float,
        *,
        variables: Mapping[str, str] = {},
        stdin: bytes = b"",
    ) -> Exit:
        """Block until the child ends. Raise OSError if it cannot be started."""
        if self.stopping:
            return Exit(None, "")
        inherited = {k: v for k, v in os.environ.items() if "MEMWATCHDOG_NOTIFY" not in k.upper()}
        child = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            cwd="/",
            env={**inherited, **variables},
            start_new_session=True,
            preexec_fn=_ending_with_parent() if self._end_with_us else None,  # noqa: PLW1509
        )
        assert child.stdin
        assert child.stdout
        with child.stdin, suppress(OSError):
            os.set_blocking(child.stdin.fileno(), False)
            child.stdin.write(stdin)
        with child.stdout:
            output = self._follow(child, child.stdout.fileno(), time.monotonic() + timeout_s)
            status = child.poll()
            if status is None:
                _end_group(child)
        return Exit(status, output.decode(errors="replace").strip())

    def _follow(self, child: subprocess.Popen[bytes], pipe: int, deadline: float) -> bytes:
        """Watch the child itself: it may close the pipe early, or a grandchild may hold it."""
        readable, output = select.poll(), b""
        readable.register(pipe, select.POLLIN)
        while time.monotonic() < deadline and not self.stopping:
            ended = child.poll() is not None
            if readable.poll(0 if ended else 100):
                more = os.read(pipe, 65536)
                output = (output + more)[-_TAIL_BYTES:]
                if not more:
                    readable.unregister(pipe)
            if ended:
                break
        return output


def _ending_with_parent() -> Callable[[], object]:
    """The call is made ready before the fork, so the child takes no lock that a thread may hold."""
    import ctypes

    arguments = map(ctypes.c_ulong, (signal.SIGTERM, 0, 0, 0))
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, *arguments)


def _end_group(child: subprocess.Popen[bytes]) -> None:
    """The child is reaped last: until then its pid, and so the group's id, cannot be reused."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_S
        unreaped = os.WEXITED | os.WNOHANG | os.WNOWAIT
        while time.monotonic() < deadline and not os.waitid(os.P_PID, child.pid, unreaped):
            time.sleep(0.01)
        os.killpg(child.pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):
        child.wait(_GRACE_S)
