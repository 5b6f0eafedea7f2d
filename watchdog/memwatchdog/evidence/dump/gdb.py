"""A conversation with gdb while it holds a process, with a guardian standing by."""

import json
import os
import secrets
import select
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from memwatchdog.evidence.dump import guardian
from memwatchdog.evidence.dump.access import find_gdb, why_denied
from memwatchdog.evidence.job import Job, PauseTooLong
from memwatchdog.model.errors import CannotDo
from memwatchdog.model.text import printable
from memwatchdog.model.units import MIB
from memwatchdog.probe import pauses

SCRIPT = Path(__file__).with_name("session.gdb")
MAX_ANSWER_BYTES = 16 * MIB
_POLL_S = 0.1
_READ_BYTES = 65536


class Gdb:
    """Runs the commands that the packaged script defines."""

    def __init__(self, job: Job, guard: "subprocess.Popen[bytes]", lifeline: int) -> None:
        assert guard.stdin
        assert guard.stdout
        self._job, self._guard, self._lifeline = job, guard, lifeline
        self._commands, self._answers = guard.stdin, guard.stdout.fileno()
        self._prompt = secrets.token_hex(8)  # No symbol or thread name can imitate it.
        self.pause_seconds = 0.0

    def ask(self, command: str, meanwhile: Callable[[], None] = lambda: None) -> str:
        """Return what gdb printed, or its end where that is more than MAX_ANSWER_BYTES."""
        answer = self._exchange(command, meanwhile)
        if not answer.endswith("ok"):
            raise self._failure(answer)
        return answer.removesuffix("ok")

    @contextmanager
    def attached(self) -> Iterator[None]:
        self._exchange(f"set prompt {self._prompt}")  # Starting up is no part of the pause.
        self._job.procfs.require(self._job.key)
        with suppress(BrokenPipeError):
            os.write(self._lifeline, b"!")
        began = time.monotonic()
        self.ask(f"hold {self._job.pid}")
        yield
        self.ask("let-go")
        self.pause_seconds = time.monotonic() - began

    def quit(self) -> int:
        """Let gdb detach and exit by itself, and return the guardian's status."""
        self._commands.close()
        return self._guard.wait()

    def _exchange(self, command: str, meanwhile: Callable[[], None] = lambda: None) -> str:
        with suppress(BrokenPipeError):
            os.write(self._commands.fileno(), f"{command}\n".encode())
        answer, prompt = bytearray(), self._prompt.encode()
        while (end := answer.find(prompt, -2 * _READ_BYTES)) < 0:
            if select.select([self._answers], [], [], _POLL_S)[0]:
                if not (chunk := os.read(self._answers, _READ_BYTES)):
                    raise self._failure(os.fsdecode(bytes(answer)))
                answer += chunk
                del answer[:-MAX_ANSWER_BYTES]
            elif self._guard.poll() is not None:
                raise self._failure(os.fsdecode(bytes(answer)))
            meanwhile()
        return os.fsdecode(bytes(answer[:end]))

    def _failure(self, output: str) -> CannotDo:
        job, status = self._job, self.quit()
        if status == guardian.OVERRAN:
            return PauseTooLong(job.pid, job.max_pause_s)
        if status == guardian.NEVER_STARTED:
            return CannotDo("gdb hung as it started", "Try `gdb -batch`, or use the method core")
        job.procfs.require(job.key)
        if "ptrace: Operation not permitted" in output:
            return why_denied(job.procfs, job.pid)
        lines = output.strip().splitlines()
        said = printable(lines[-1][:300].rstrip(".")) if lines else "it gave no reason"
        return CannotDo(
            "gdb was killed" if status else f"gdb failed ({said})",
            "Use the method core, which needs no gdb",
        )


@contextmanager
def running_gdb(job: Job, workspace: Path, *options: str) -> Iterator[Gdb]:
    """Yield a gdb that works in `workspace`. However the block ends, the process runs on."""
    procfs, state_dir = job.procfs, job.state_dir or job.folder
    command = [
        *(find_gdb(), "-nx", "-q", "-iex", "set auto-load off", *options),
        *("-iex", f"set sysroot {procfs.path(job.pid, 'root')}", "-ix", str(SCRIPT)),
        *("-se", procfs.path(job.pid, "exe")),
    ]
    pauses.resume_abandoned(procfs, state_dir)
    with ExitStack() as stack:
        marker, locks = None, []
        if procfs.stat(job.pid).state != "T":
            locks.append(stack.enter_context(pauses.marked(state_dir, job.key)))
            marker = pauses.marker_path(state_dir, job.key).absolute()
        theirs, ours = os.pipe()
        lifeline = stack.enter_context(open(ours, "wb"))
        orders = guardian.Orders(
            command=command,
            workspace=str(workspace.absolute()),
            proc_root=str(procfs.root),
            key=job.key,
            lifeline=theirs,
            max_pause_s=job.max_pause_s,
            max_file_bytes=job.room_bytes(),
            marker=str(marker) if marker else None,
        )
        with open(theirs, "rb"):
            guard = _start_guardian(orders, locks)
        try:
            yield (gdb := Gdb(job, guard, ours))
            gdb.quit()
        finally:
            lifeline.close()
            with guard:  # Closes its pipes and waits for it.
                pass
            stack.close()
            pauses.resume_abandoned(procfs, state_dir)  # In case the guardian itself was killed.


def _start_guardian(orders: guardian.Orders, locks: list[int]) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-m", guardian.__name__, json.dumps(orders)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[orders.lifeline, *locks],
        cwd="/",
        env=os.environ | {"DEBUGINFOD_URLS": "", "LC_ALL": "C.UTF-8"},
        start_new_session=True,
    )
