"""Gathers samples and events into batches for the archive."""

import time
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from memwatchdog.analysis.policy import Streaks
from memwatchdog.daemon.archive import Archive
from memwatchdog.daemon.housekeeping import clock_offset
from memwatchdog.daemon.recovery import Recovered, recover
from memwatchdog.model.process import ProcessKey
from memwatchdog.model.rules import DetectRules
from memwatchdog.model.verdict import Alert, AlertKind
from memwatchdog.probe.procfs import ProcFS
from memwatchdog.store.history import Entry, Event, Life
from memwatchdog.store.history.blocks import Batch
from memwatchdog.watcher.subject import Subject
from memwatchdog.watcher.workers import Workers

_MIN_SAMPLES = 3
"""A process that comes and goes in fewer is not stored: churn must not push out real history."""


@dataclass(slots=True)
class _Page:
    """What waits to be written about one subject."""

    key: str
    first_time: float
    leaked: bool = False
    stored: bool = False
    batch: Batch = field(default_factory=Batch)
    events: tuple[Event, ...] = ()
    smaps_time: float | None = None


class Recorder:
    def __init__(self, archive: Archive, storage: Workers, procfs: ProcFS) -> None:
        self._archive, self._storage, self._procfs = archive, storage, procfs
        self._pages: dict[Subject, _Page] = {}
        self._finished: list[tuple[Entry, Batch]] = []
        self._recovered: dict[str, Recovered] = {}
        self.streaks = Streaks()

    def recover(self, rules: DetectRules) -> None:
        """Call once, before anything is watched."""
        with self._archive.guarded():
            reader = self._archive.history().reader
            for life in reader.lives():
                if life.ending is None:
                    if self._procfs.is_running(
                        ProcessKey(life.boot_id, life.pid, life.start_ticks)
                    ):
                        self._recovered[life.key.rpartition("@")[0]] = recover(reader, life, rules)
                        continue
                    life = life._replace(ending="unseen")
                    self._finished.append((Entry(life), Batch()))
                self.streaks.add(life.target, life.died_leaking)

    def begin(self, subject: Subject) -> tuple[Alert, ...]:
        """Put back what is known of the process. Return alerts that may not have been acted on."""
        image = zlib.crc32(repr(subject.found.stat.image).encode())
        identity = ":".join(map(str, (*subject.process, image, subject.target.name)))
        if (recovered := self._recovered.pop(identity, None)) is None:
            now = time.monotonic()
            self._pages[subject] = _Page(f"{identity}@{now:.3f}", now)
            return ()
        life = recovered.life
        self._pages[subject] = _Page(life.key, life.first_time, life.leaked, stored=True)
        subject.monitor, subject.assessment = recovered.monitor, recovered.monitor.assessment
        subject.samples, subject.readings = life.samples, recovered.readings
        return recovered.alerts

    def key(self, subject: Subject) -> str:
        return self._pages[subject].key

    def add_samples(self, subjects: list[Subject]) -> None:
        for subject in subjects:
            self._pages[subject].batch.add(subject.sample)

    def add_alert(self, subject: Subject, alert: Alert) -> None:
        page, trend = self._pages[subject], alert.trend
        page.leaked = page.leaked or alert.kind is not AlertKind.CLEARED
        page.events += (Event(alert.at, alert.kind.value, trend.signal.value, trend.reason),)
        self.flush([subject])

    def end(self, subject: Subject, ending: str) -> int:
        """Return how many of the target's lives in a row, this one included, have died leaking."""
        notable = self._pages[subject].stored or ending == "oom_killed"
        entry, batch = self._take(subject)
        page = self._pages.pop(subject)
        entry.life = entry.life._replace(ending=ending)
        if notable or subject.samples >= _MIN_SAMPLES:
            self._finished.append((entry, batch))
        if page.leaked or ending == "oom_killed":
            self.flush(())
        return self.streaks.add(entry.life.target, entry.life.died_leaking)

    def flush(self, subjects: Iterable[Subject] | None = None, *, state: bool = False) -> None:
        """Hand over ended lives and these subjects (or all), with their `state` for a restart."""
        chosen = self._pages if subjects is None else subjects
        taken = [self._take(one, state=state) for one in chosen if one.samples]
        taken, self._finished = self._finished + taken, []
        self._storage.submit(partial(self._store, taken))

    def release_unclaimed(self) -> None:
        """Close the lives of processes that run on, but that no target matches any more."""
        for life, *_ in self._recovered.values():
            self._finished.append((Entry(life._replace(ending="released")), Batch()))
        self._recovered.clear()

    def _take(self, subject: Subject, *, state: bool = False) -> tuple[Entry, Batch]:
        page, trend, limit = self._pages[subject], subject.assessment.worst, subject.vitals.limit
        life = Life(
            page.key,
            subject.target.name,
            subject.found.name,
            *subject.process,
            clock_offset=clock_offset(),
            first_time=page.first_time,
            last_time=subject.sample.time,
            samples=subject.samples,
            verdict=subject.assessment.verdict,
            reason=trend.reason if trend else "",
            leaked=page.leaked,
            limit_bytes=limit.capacity if limit else None,
        )
        entry = Entry(life, None, page.events, subject.monitor.snapshot() if state else None)
        readings = subject.readings
        if readings and (state or page.smaps_time is None) and readings[-1].time != page.smaps_time:
            # Those since the last time are mostly dropped again soon; the newest stands for them.
            since = page.smaps_time or readings[0].time
            needed = subject.baseline.time if subject.baseline else None
            entry.smaps = {t: data for t, data in readings if t <= since or t == needed}
            entry.smaps.update(readings[-1:])
            page.smaps_time = readings[-1].time
        batch, page.batch, page.events = page.batch, Batch(), ()
        page.stored = True
        return entry, batch

    def _store(self, taken: list[tuple[Entry, Batch]]) -> None:
        for entry, batch in taken:
            entry.block = batch.pack()
        self._archive.store([entry for entry, _ in taken])
