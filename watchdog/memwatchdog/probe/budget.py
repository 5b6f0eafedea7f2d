"""A share of a core, for reads whose cost depends on the process."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class CpuBudget:
    def __init__(self, share: float, burst_s: float) -> None:
        """`burst_s` is the most that can be saved up, and is there from the start."""
        self.share, self._burst_s = share, burst_s
        self._credit_s, self._credited_at = burst_s, time.monotonic()

    @property
    def credit_s(self) -> float:
        now = time.monotonic()
        earned, self._credited_at = (now - self._credited_at) * self.share, now
        self._credit_s = min(self._credit_s + earned, self._burst_s)
        return self._credit_s

    @property
    def has_credit(self) -> bool:
        return self.credit_s > 0

    def spend(self, cpu_s: float) -> None:
        self._credit_s -= cpu_s

    @contextmanager
    def spending(self) -> Iterator[None]:
        started = time.thread_time()
        try:
            yield
        finally:
            self.spend(time.thread_time() - started)
