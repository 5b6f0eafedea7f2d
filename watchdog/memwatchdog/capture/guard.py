"""Watches a capture while it runs: the memory that is left, and whether the process lives."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from memwatchdog.evidence.dump.seccomp import has_filter
from memwatchdog.evidence.job import Job, NoMemory
from memwatchdog.model.errors import CannotDo, ProcessGone
from memwatchdog.model.units import GIB
from memwatchdog.probe.headroom import Footprint, Headroom, MemoryLimits

_FASTEST_FILL_BYTES_PER_SECOND = 2 * GIB
"""The next look comes before memory could run out at this rate."""
_MIN_POLL_S, _MAX_POLL_S = 0.004, 0.25
_SETTLE_S = 0.05
"""Long enough for a fatal signal to act once the process runs again, and for an exec to end."""


class _Abandon(BaseException):
    """Like KeyboardInterrupt, it passes every handler of errors on its way out."""


@contextmanager
def within_memory(job: Job, footprint: Footprint) -> Iterator[None]:
    """Run the block, unless the footprint does not fit. End it if half a reserve is used up.

    Only the limits that the footprint adds to are watched: a process that runs out of memory by
    itself is the one whose evidence is wanted most. Call this on the main thread.
    """
    job.require_memory(footprint)
    watch = _MemoryWatch(job.memory_limits(), footprint)

    def interrupt(*_: object) -> None:
        if watch.exhausted and not watch.done.is_set():
            raise _Abandon

    previous = signal.signal(signal.SIGUSR1, interrupt)
    try:
        watch.start()
        try:
            yield
        finally:
            watch.done.set()
    except _Abandon:
        assert watch.exhausted
        raise NoMemory(watch.exhausted) from None
    finally:
        watch.done.set()
        watch.join()
        signal.signal(signal.SIGUSR1, previous)


class _MemoryWatch(threading.Thread):
    def __init__(self, limits: MemoryLimits, footprint: Footprint) -> None:
        super().__init__(name="memory watch", daemon=True)
        self._limits, self._footprint = limits, footprint
        self._capturing_thread = threading.get_ident()
        self.done = threading.Event()
        self.exhausted: Headroom | None = None

    def run(self) -> None:
        wait_s = _MIN_POLL_S
        while not self.done.wait(wait_s) and (tightest := self._tightest()):
            # Usage and cache are read apart, so one reading can mislead while the cache shrinks.
            if _slack_bytes(tightest) < 0 and (again := self._tightest()):
                tightest = again
            if (slack := _slack_bytes(tightest)) < 0:
                self.exhausted = tightest
                signal.pthread_kill(self._capturing_thread, signal.SIGUSR1)
                return
            wait_s = min(max(slack / _FASTEST_FILL_BYTES_PER_SECOND, _MIN_POLL_S), _MAX_POLL_S)

    def _tightest(self) -> Headroom | None:
        charged = (one for one in self._limits.headrooms() if one.charge(self._footprint))
        return min(charged, key=_slack_bytes, default=None)


def _slack_bytes(headroom: Headroom) -> int:
    return headroom.free_bytes - headroom.reserve_bytes // 2


class DeathWatch:
    """Made before a capture, it can say afterwards that the process died, and likely why."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._limits = job.memory_limits()
        self._oom_kills = self._limits.oom_kills()
        self._has_filter = has_filter(job.procfs, job.pid)

    def explain(self, error: CannotDo, *, was_paused: bool) -> CannotDo:
        """Return the true cause of a failure. During an exec, a process seems to be gone."""
        if death := self.death(was_paused=was_paused):
            return death
        if isinstance(error, ProcessGone):
            cause = f"Process {self._job.pid} called exec, or lost a thread that was being read"
            return CannotDo(cause, "Try again")
        return error

    def death(self, *, was_paused: bool) -> CannotDo | None:
        may_be_our_doing = was_paused and self._has_filter
        if self._is_alive() and not may_be_our_doing:
            return None
        time.sleep(_SETTLE_S)
        if self._is_alive():
            return None
        died = f"Process {self._job.pid} died during the capture"
        if self._limits.oom_kills() > self._oom_kills:
            return CannotDo(
                f"{died}: the kernel killed it for lack of memory",
                "Next time capture it sooner, or raise its limit",
            )
        if may_be_our_doing:
            return CannotDo(
                f"{died}. It had a seccomp filter, which may have killed it as it resumed",
                "If it died of SIGSYS, allow restart_syscall in that filter, and until then use "
                "only the methods heap and blame",
            )
        return CannotDo(died, "Its log or `dmesg` may say why")

    def _is_alive(self) -> bool:
        procfs = self._job.procfs
        with suppress(CannotDo):
            is_crashing = procfs.status(self._job.thread).get("CoreDumping") == "1"
            return procfs.has_memory(self._job.key) and not is_crashing
        return False
