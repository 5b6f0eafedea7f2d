"""One thread owns all state. Whatever can block runs on workers, which post their results to it."""

import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

_T = TypeVar("_T")


class Inbox:
    """Calls waiting to run on the owning thread. Threads and signal handlers may post.

    It waits on a pipe because, before Python 3.11, a lock's timeout follows the wall clock.
    """

    def __init__(self) -> None:
        self._calls: deque[Callable[[], object]] = deque()
        self._reader, self._writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.idle = threading.Event()
        """Set while the owning thread waits."""
        self._poll = select.poll()
        self._poll.register(self._reader, select.POLLIN)

    @property
    def wakeup_descriptor(self) -> int:
        return self._writer

    def post(self, call: Callable[[], object], *, wake: bool = True) -> None:
        self._calls.append(call)
        if wake:
            with suppress(BlockingIOError):  # A full pipe wakes the reader just as well.
                os.write(self._writer, b"\0")

    def serve(self, timeout_s: float) -> None:
        """Wait until woken or for the timeout, then run what has been posted."""
        self.idle.set()
        woken = self._poll.poll(max(timeout_s, 0) * 1000)
        self.idle.clear()
        if woken:
            os.read(self._reader, 65536)
        for _ in range(len(self._calls)):
            self._calls.popleft()()


class Workers:
    """Runs jobs in order on one thread, and adds threads only while the others are stuck.

    At most one job waits or runs for each key, so a process whose /proc hangs holds one thread.
    """

    def __init__(
        self,
        name: str,
        inbox: Inbox,
        failed: Callable[[Exception], None],
        *,
        max_threads: int = 1,
        max_waiting: int = 100_000,
        stuck_after_s: float = 0.25,
    ) -> None:
        self._name, self._inbox, self._failed = name, inbox, failed
        self._max_threads, self._max_waiting = max_threads, max_waiting
        self._stuck_after_s = stuck_after_s
        self._changed = threading.Condition()
        self._waiting: deque[tuple[Hashable, Callable[[], Any], Callable[[Any], object]]] = deque()
        self._keys: set[Hashable] = set()
        self._threads = self._idle = 0
        self._last_start = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._keys)

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    def submit(
        self,
        job: Callable[[], _T],
        then: Callable[[_T], object] = lambda _: None,
        *,
        key: Hashable = None,
    ) -> bool:
        """Run `job` on a worker, then `then` on the owning thread. False if it was turned away."""
        if key in self._keys or len(self._waiting) >= self._max_waiting:
            return False
        key = object() if key is None else key
        self._keys.add(key)
        with self._changed:
            self._waiting.append((key, job, then))
            self._changed.notify()
        if not self._threads:
            self.relieve()
        return True

    def relieve(self) -> None:
        """Start a thread if jobs wait behind stuck ones."""
        with self._changed:
            now = time.monotonic()
            stuck = not self._threads or now - self._last_start > self._stuck_after_s
            if self._waiting and stuck and not self._idle and self._threads < self._max_threads:
                with suppress(RuntimeError):  # No thread to be had; the next call tries again.
                    threading.Thread(target=self._work, name=self._name, daemon=True).start()
                    self._threads += 1
                    self._last_start = now

    def _work(self) -> None:
        while True:
            with self._changed:
                while not self._waiting:
                    if self._idle:  # The jam has cleared, and one idle thread is enough.
                        self._threads -= 1
                        return
                    self._idle += 1
                    self._changed.wait()
                    self._idle -= 1
                key, job, then = self._waiting.popleft()
                self._last_start = time.monotonic()
            try:
                outcome: Callable[[], object] = partial(then, job())
            except Exception as error:
                outcome = partial(self._failed, error)
            self._inbox.post(partial(self._finish, key, outcome), wake=not self._waiting)
            del job, then, outcome

    def _finish(self, key: Hashable, outcome: Callable[[], object]) -> None:
        self._keys.discard(key)
        outcome()
