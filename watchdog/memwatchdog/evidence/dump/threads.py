"""Stops every thread of a process with PTRACE_SEIZE, and reads their registers.

Seizing sends no signal, so the kernel resumes the process whenever its tracer goes away. The tracer
is a thread of its own, which lets go on time even while the rest of us waits for a slow disk.
"""

import ctypes
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from memwatchdog.evidence.dump.access import why_denied
from memwatchdog.evidence.dump.elfcore import NT_PRSTATUS, Machine, Thread
from memwatchdog.evidence.job import Job, PauseTooLong
from memwatchdog.model.errors import CannotDo, ProcessGone
from memwatchdog.probe.procfs import explained, parse_stat

_DETACH, _GETREGSET, _SEIZE, _INTERRUPT = 17, 0x4204, 0x4206, 0x4207
_WAIT_FOR_THREADS = 0x40000000  # __WALL
_REGISTER_SET_BYTES = 4096

_ptrace = ctypes.CDLL(None, use_errno=True).ptrace
_ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
_ptrace.restype = ctypes.c_long


class Pause(threading.Thread):
    def __init__(self, job: Job, machine: Machine) -> None:
        super().__init__(name="tracer", daemon=True)
        self.threads: list[Thread] = []
        self.seconds = 0.0
        self.holding, self.release = threading.Event(), threading.Event()
        self._job, self._machine = job, machine
        self._signals: dict[int, int] = {}  # Stopped threads, and the signal each was about to get.
        self._error: Exception | None = None
        self._deadline = 0.0

    def check(self) -> None:
        """Raise unless the process has been stopped all along."""
        if self._error:
            raise self._error

    def run(self) -> None:
        began = time.monotonic()
        self._deadline = began + self._job.max_pause_s
        try:
            self._stop_all()
            order = sorted(self._signals, key=lambda tid: (tid != self._job.pid, tid))
            self.threads = [Thread(tid, self._registers(tid)) for tid in order]
            self.holding.set()
            timeout = min(self._deadline - time.monotonic(), threading.TIMEOUT_MAX)
            if not self.release.wait(timeout):
                raise PauseTooLong(self._job.pid, self._job.max_pause_s)
        except Exception as error:
            self._error = error
        finally:
            # A thread that never stopped cannot be detached; our own exit frees it.
            for tid, pending in self._signals.items():
                _ptrace(_DETACH, tid, None, pending)
            self.seconds = time.monotonic() - began
            self.holding.set()

    def _stop_all(self) -> None:
        """List the threads until no new one shows: a running thread can start another."""
        procfs, pid = self._job.procfs, self._job.pid
        procfs.require(self._job.key)
        seen: set[int] = set()
        while True:
            with explained(pid, "threads"):
                new = set(map(int, os.listdir(procfs.path(pid, "task")))) - seen
            if not new:
                break
            seen |= new
            self._await_stops([tid for tid in new if self._seize(tid)])
        procfs.require(self._job.key)
        if not self._signals:
            raise ProcessGone(pid)

    def _seize(self, tid: int) -> bool:
        if _ptrace(_SEIZE, tid, None, None) == 0:
            _ptrace(_INTERRUPT, tid, None, None)
            return True
        if self._has_exited(tid):
            return False
        raise why_denied(self._job.procfs, tid)

    def _has_exited(self, tid: int) -> bool:
        with suppress(ProcessGone):
            stat = parse_stat(self._job.procfs.read(self._job.pid, f"task/{tid}/stat"))
            return stat is None or stat.state in "ZX"
        return True

    def _await_stops(self, tids: list[int]) -> None:
        while tids := [tid for tid in tids if not self._has_settled(tid)]:
            if time.monotonic() > self._deadline or self.release.is_set():
                raise PauseTooLong(self._job.pid, self._job.max_pause_s)
            time.sleep(0.0002)

    def _has_settled(self, tid: int) -> bool:
        # With WNOWAIT a signal that the thread was taking stays with it, even if we are killed.
        options = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | _WAIT_FOR_THREADS
        try:
            event = os.waitid(os.P_PID, tid, options)
        except ChildProcessError:
            return True
        if event is None:
            return self._has_exited(tid)
        if event.si_code == os.CLD_TRAPPED:
            self._signals[tid] = 0 if event.si_status >> 8 else event.si_status
        return True

    def _registers(self, tid: int) -> dict[int, bytes]:
        buffer = ctypes.create_string_buffer(_REGISTER_SET_BYTES)
        registers = {}
        for kind in (NT_PRSTATUS, *self._machine.further_registers):
            vector = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), len(buffer))
            if _ptrace(_GETREGSET, tid, kind, vector) == 0:
                registers[kind] = ctypes.string_at(buffer, vector[1])
        if NT_PRSTATUS not in registers:
            raise ProcessGone(self._job.pid)  # Only SIGKILL ends a stop that we hold.
        if len(registers[NT_PRSTATUS]) != self._machine.general_register_bytes:
            raise CannotDo(f"Process {self._job.pid} is a 32-bit program", "Use the method gcore")
        return registers


@contextmanager
def paused(job: Job, machine: Machine) -> Iterator[Pause]:
    """Hold the process for the block. Raise afterwards if it had to be let go before the end."""
    pause = Pause(job, machine)
    on_suspend = signal.signal(signal.SIGTSTP, signal.SIG_IGN)  # Ctrl-Z would freeze it with us.
    pause.start()
    try:
        pause.holding.wait()
        pause.check()
        yield pause
    finally:
        pause.release.set()
        pause.join()
        signal.signal(signal.SIGTSTP, on_suspend)
    pause.check()
