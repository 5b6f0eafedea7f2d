"""The history as the daemon needs it: still taking writes while the disk is full or damaged."""

import math
import sqlite3
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from memwatchdog.daemon.log import log
from memwatchdog.daemon.state_dir import StateDir
from memwatchdog.model.sample import Sample
from memwatchdog.model.units import MIB
from memwatchdog.store.history import FILE_NAME, Entry, History
from memwatchdog.store.history.blocks import unpack
from memwatchdog.store.history.database import Corrupt, is_corruption
from memwatchdog.store.history.writer import set_aside

_MAX_BACKLOG_BYTES = 8 * MIB
_ENTRY_OVERHEAD_BYTES = 700


class Archive:
    """For one thread at a time: the main one at start-up, then the storage worker."""

    def __init__(self, state_dir: StateDir) -> None:
        self._state_dir = state_dir
        self._path = state_dir.path / FILE_NAME
        self._history: History | None = None
        self._backlog: deque[Entry] = deque()
        self.healthy = True

    def history(self) -> History:
        if self._history is None:
            self._state_dir.claim()
            self._history = History(self._path)
        return self._history

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Swallow a failure of the disk or the database, and prepare for the next attempt."""
        try:
            yield
        except (sqlite3.Error, OSError, Corrupt) as error:
            self.close()
            if isinstance(error, Corrupt) or (
                isinstance(error, sqlite3.Error) and is_corruption(error)
            ):
                with suppress(OSError):
                    aside = set_aside(self._path)
                    log.error("history damaged", set_aside=str(aside), effect="starting a new one")
                    return
            if self.healthy:
                log.error(
                    "history not written",
                    error=str(error),
                    effect="watching goes on; writing resumes by itself",
                    remedy=f"free space or remount {self._path.parent}",
                )
            self.healthy = False

    def store(self, entries: list[Entry]) -> None:
        self._backlog.extend(entries)
        with self.guarded():
            self.history().write(self._backlog, time.monotonic())
            self._backlog.clear()
            if not self.healthy:
                log.info("history written again")
            self.healthy = True
        excess = sum(map(_size, self._backlog)) - _MAX_BACKLOG_BYTES
        while excess > 0:
            excess -= _size(self._backlog.popleft())

    def prune(self, max_bytes: int, full_resolution_s: float) -> None:
        with self.guarded():
            self.history().prune(max_bytes, full_resolution_s, time.monotonic())

    def samples(self, key: str) -> Iterator[Sample]:
        """Yield as much of a life as can be had."""
        last = -math.inf
        with self.guarded():
            for sample in self.history().reader.samples(key):
                last = sample.time
                yield sample
        for entry in self._backlog:
            if entry.life.key == key and entry.block and entry.block.first_time > last:
                yield from unpack(entry.block.data)

    def close(self) -> None:
        if self._history:
            self._history.close()
            self._history = None


def _size(entry: Entry) -> int:
    parts = (entry.block and entry.block.data, entry.snapshot, *(entry.smaps or {}).values())
    return _ENTRY_OVERHEAD_BYTES + sum(len(part) for part in parts if part)
