"""Watches one process or command in the foreground, for `watch` and `check`."""

import os
import signal
import time
from collections import deque
from collections.abc import Generator
from dataclasses import replace

from memwatchdog.model.errors import CannotDo
from memwatchdog.model.rules import Matcher, Target, WatchRules
from memwatchdog.model.verdict import Alert
from memwatchdog.watcher.command import Command
from memwatchdog.watcher.listener import Listener
from memwatchdog.watcher.loop import Watcher
from memwatchdog.watcher.subject import Subject
from memwatchdog.watcher.trail import Trail
from memwatchdog.watcher.workers import Inbox

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_MAX_ENDED = 50


class Sitting(Listener):
    def __init__(self, rules: WatchRules, watched: int | Command, limit_bytes: int | None) -> None:
        """`watched` is a pid or a command. The children of either are watched too."""
        self.command = watched if isinstance(watched, Command) else None
        self.interrupted = self.outlived = self.oom_killed = False
        self.failure: str | None = None
        """How the command failed, if it did so before we ended it."""
        self.alerts: deque[tuple[Subject, Alert]] = deque(maxlen=100)
        self.seconds = 0.0
        self._live: dict[Subject, Trail] = {}
        self._ended: list[Trail] = []
        self._inbox = Inbox()
        root = watched if isinstance(watched, int) else os.getpid()
        name = str(watched if isinstance(watched, int) else watched.pid)
        target = Target(name, Matcher(pid=root), children=True, limit_bytes=limit_bytes)
        self._rules = replace(rules, targets=(target,))
        signal.set_wakeup_fd(self._inbox.wakeup_descriptor, warn_on_full_buffer=False)
        for number in (*_ENDING_SIGNALS, signal.SIGUSR1, signal.SIGUSR2):
            if signal.getsignal(number) is not signal.SIG_IGN or number != signal.SIGHUP:  # nohup
                signal.signal(number, lambda number, _: self._signalled(number))

    @property
    def trails(self) -> list[Trail]:
        """Those of live processes, then the longest of those that have ended."""
        return [trail for trail in (*self._live.values(), *self._ended) if trail.samples]

    def ticks(self, duration_s: float | None) -> Generator[None, None, None]:
        """Yield after each sample until it is over, and then end what was started."""
        started = time.monotonic()
        deadline = started + (duration_s or float("inf"))
        watcher = Watcher(self._rules, self, self._inbox, own_children=bool(self.command))
        try:
            nobody_since = None
            while not self.interrupted and (now := time.monotonic()) < deadline:
                ticked = watcher.step(min(deadline - now, 0.25))
                self.seconds = time.monotonic() - started
                # After an exec there is nobody for a moment, until the new program is found.
                nobody_since = None if self._live else nobody_since or now
                patience_s = 1 + 2 * self._rules.interval_s
                if self._is_over(nobody_since is not None and now - nobody_since > patience_s):
                    self.outlived = True
                    break
                if ticked and self._live:
                    yield
        finally:
            watcher.close()
            if self.command:
                self.command.end(signalled=self.interrupted)

    def _is_over(self, deserted: bool) -> bool:
        if not self.command:
            return deserted
        running, status = self.command.is_running(), self.command.status
        if status and not self.interrupted:
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            self.failure = "killed by the OOM killer" if self.oom_killed else how
        return not running or bool(status) or (status == 0 and deserted)

    def _signalled(self, number: int) -> None:
        self.interrupted = self.interrupted or number in _ENDING_SIGNALS
        if self.command:
            self.command.pass_on(number)

    def started(self, subject: Subject) -> None:
        self._live[subject] = Trail(subject)

    def sampled(self, subjects: list[Subject]) -> None:
        for subject in subjects:
            self._live[subject].extend()

    def alerted(self, subject: Subject, alert: Alert) -> None:
        self.alerts.append((subject, alert))

    def ended(self, subject: Subject, *, died: bool, oom_killed: bool | None) -> None:
        self.oom_killed = self.oom_killed or bool(oom_killed)
        self._ended.append(self._live.pop(subject))
        self._ended.sort(key=lambda trail: -trail.seconds)
        del self._ended[_MAX_ENDED:]

    def failed(self, error: Exception) -> None:
        if not isinstance(error, OSError | CannotDo):
            raise error
