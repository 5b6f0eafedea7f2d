"""Keeps the time of one stage of a blame, shows its progress, and notices the process's end."""

import time

from memwatchdog.evidence.runtimes.base import Inquiry
from memwatchdog.model.errors import ProcessGone

_CHECK_S = 0.2


class Pacer:
    def __init__(self, inquiry: Inquiry, duration_s: float, stage: str) -> None:
        self._inquiry, self._duration_s, self.stage = inquiry, duration_s, stage
        self.started = self._checked_at = time.monotonic()
        self.deadline = self.started + duration_s
        self._program = inquiry.procfs.stat(inquiry.key.pid)

    def check(self) -> None:
        """Call this often. It raises once the process has gone."""
        if (now := time.monotonic()) > self._checked_at + _CHECK_S:
            self._checked_at = now
            self._inquiry.progress(self.stage, min((now - self.started) / self._duration_s, 1.0))
            self.require_same_program()

    def require_same_program(self) -> None:
        pid = self._inquiry.key.pid
        if not self._inquiry.procfs.stat(pid).runs_same_program(self._program):
            raise ProcessGone(pid)
