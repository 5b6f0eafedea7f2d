"""Reads the history, while a daemon writes it or not."""

import math
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from memwatchdog.model.errors import CannotDo
from memwatchdog.model.sample import Sample
from memwatchdog.model.verdict import Verdict
from memwatchdog.store.history.blocks import unpack
from memwatchdog.store.history.database import FILE_NAME, Corrupt, connect, is_corruption
from memwatchdog.store.history.records import Event, Life

_OF_LIFE = "life = (SELECT id FROM lives WHERE key = ?)"


class HistoryReader:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    @classmethod
    @contextmanager
    def open(cls, state_dir: Path) -> Iterator["HistoryReader"]:
        """Open read-only, for commands. Whatever goes wrong becomes an error with a remedy."""
        path = state_dir / FILE_NAME
        try:
            path.stat()
            with closing(connect(path, writable=False)) as database:
                yield cls(database)
        except FileNotFoundError as error:
            if path.exists():
                raise
            raise CannotDo(
                f"There is no history in {state_dir}",
                "Give the daemon's folder with --state-dir, or its settings with --config",
            ) from error
        except sqlite3.Error as error:
            if is_corruption(error):
                raise Corrupt(path, error) from None
            raise CannotDo(f"Cannot read {path}: {error}", "Run as the daemon's user") from None

    def lives(self) -> Iterator[Life]:
        """Yield lives, oldest first."""
        rows = self._database.execute("SELECT * FROM lives ORDER BY id")
        names = [name for name, *_ in rows.description]  # An older format has fewer.
        for row in rows:
            life = Life(**{n: value for n, value in zip(names, row, strict=True) if n != "id"})
            yield life._replace(verdict=Verdict(life.verdict), leaked=bool(life.leaked))

    def samples(self, key: str, *, after: float = -math.inf) -> Iterator[Sample]:
        query = f"SELECT data FROM blocks WHERE {_OF_LIFE} AND last_time > ? ORDER BY last_time"
        for (data,) in self._database.execute(query, (key, after)):
            yield from (sample for sample in unpack(data) if sample.time > after)

    def events(self, key: str) -> list[Event]:
        query = f"SELECT time, kind, signal, text FROM events WHERE {_OF_LIFE} ORDER BY time"
        return list(map(Event._make, self._database.execute(query, (key,))))

    def snapshot(self, key: str) -> tuple[float, bytes] | None:
        query = f"SELECT time, data FROM snapshots WHERE {_OF_LIFE}"
        row: tuple[float, bytes] | None = self._database.execute(query, (key,)).fetchone()
        return row

    def smaps(self, key: str) -> list[tuple[float, bytes]]:
        query = f"SELECT time, data FROM smaps WHERE {_OF_LIFE} ORDER BY time"
        return self._database.execute(query, (key,)).fetchall()
