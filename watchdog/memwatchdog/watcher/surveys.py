"""Reads smaps within a CPU budget, and works out where each process grew."""

import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from memwatchdog.analysis import baselines
from memwatchdog.analysis.attribution import attribute, summarize
from memwatchdog.analysis.baselines import Reading
from memwatchdog.model.errors import NotPermitted, ProcessGone
from memwatchdog.model.layout import Layout
from memwatchdog.model.regions import place
from memwatchdog.model.units import MIB
from memwatchdog.model.verdict import Verdict
from memwatchdog.probe.bss import bss_check
from memwatchdog.probe.counters import Counters
from memwatchdog.probe.procfs import ProcFS
from memwatchdog.probe.smaps import parse_smaps
from memwatchdog.watcher.subject import Subject
from memwatchdog.watcher.workers import Workers

_CPU_PER_ROUND_S = 0.090
"""For all processes in one smaps interval: 0.15% of a core at the default of a minute."""
_MAX_CPU_SHARE = 0.15
_ONE_PROCESS_SHARE = 1 / 3
_BURST_S = 1.0
"""What may be spent at once, so that a thousand processes get their first reading promptly."""
_IDLE_ROUNDS = 60
"""A process none of whose counters has moved is still read once in this many intervals."""
_KEPT_BYTES = 8 * MIB
"""For past readings of all processes together."""


class _Survey(NamedTuple):
    reading: Reading
    layout: Layout
    baseline: Layout
    cpu_s: float


class Surveyor:
    def __init__(
        self, procfs: ProcFS, workers: Workers, interval_s: float, done: Callable[[Subject], None]
    ) -> None:
        self._procfs, self._workers, self._done = procfs, workers, done
        self.interval_s = interval_s
        self.between_ticks = threading.Event()
        """Cleared during a tick. Parsing then waits, rather than fight it for the interpreter."""
        self.between_ticks.set()
        self._credit_s, self._credited_at = _BURST_S, time.monotonic()
        self._typical_cpu_s = 0.001
        self._subjects = 1

    @property
    def _cpu_share(self) -> float:
        return min(_CPU_PER_ROUND_S / self.interval_s, _MAX_CPU_SHARE)

    def schedule(self, subjects: list[Subject], now: float, watched: int) -> None:
        """Start as many due readings as the budget allows, the most needed first."""
        earned = (now - self._credited_at) * self._cpu_share
        self._credit_s, self._credited_at = min(self._credit_s + earned, _BURST_S), now
        self._subjects = watched
        idle_since = now - _IDLE_ROUNDS * self.interval_s
        due = [
            subject
            for subject in subjects
            if subject.survey_due <= now
            and (
                subject.counters is not subject.surveyed_counters
                or subject.survey_due <= idle_since
            )
        ]
        due.sort(key=lambda subject: (not _is_rising(subject), subject.survey_due))
        for subject in due[: max(int(self._credit_s / self._typical_cpu_s), 0)]:
            self.start(subject)

    def start(self, subject: Subject) -> None:
        """Read now, whatever the budget."""
        earlier = baselines.at_onset(subject.readings, subject.onset) if subject.readings else None
        job = partial(self._survey, subject.found.view, earlier, subject.baseline)
        self._workers.submit(job, partial(self._take, subject, subject.counters), key=subject)

    def _survey(
        self, pid: int, earlier: Reading | None, baseline: Layout | None
    ) -> _Survey | NotPermitted | None:
        started, now = time.thread_time(), time.monotonic()
        deflater, compressed = zlib.compressobj(1), []

        def keeping(chunks: Iterable[bytes]) -> Iterator[bytes]:
            for chunk in chunks:
                compressed.append(deflater.compress(chunk))
                yield chunk

        try:
            exe = self._procfs.exe(pid)
            layout = self._summarize(pid, exe, keeping(self._procfs.chunks(pid, "smaps")), now)
            self._procfs.exe(pid)  # A process that exits mid-read leaves a short file, no error.
        except NotPermitted as refusal:
            return refusal
        except ProcessGone:
            return None
        if earlier is None:
            baseline = layout
        elif baseline is None or baseline.time != earlier.time:
            baseline = self._summarize(pid, exe, earlier.text(), earlier.time)
        reading = Reading(now, b"".join(compressed) + deflater.flush())
        return _Survey(reading, layout, baseline, time.thread_time() - started)

    def _summarize(self, pid: int, exe: str, chunks: Iterable[bytes], when: float) -> Layout:
        polite = (chunk for chunk in chunks if self.between_ticks.wait())
        return summarize(place(parse_smaps(polite), exe, bss_check(self._procfs, pid)), when)

    def _take(
        self, subject: Subject, counters: Counters | None, survey: _Survey | NotPermitted | None
    ) -> None:
        subject.unreadable = isinstance(survey, NotPermitted)
        subject.survey_due = time.monotonic() + self.interval_s
        if isinstance(survey, _Survey):
            self._credit_s -= survey.cpu_s
            self._typical_cpu_s += (max(survey.cpu_s, 1e-4) - self._typical_cpu_s) / 16
            rest_s = survey.cpu_s / (self._cpu_share * _ONE_PROCESS_SHARE)
            # A little early, or it would miss the tick that it is due on and wait for the next.
            subject.survey_due = survey.reading.time + max(self.interval_s * 0.95, rest_s)
            subject.surveyed_counters = counters
            subject.note_layout(survey.layout)
            subject.baseline = survey.baseline
            if survey.baseline is not survey.layout:
                subject.growth = attribute(survey.baseline, survey.layout)
            readings = [*subject.readings, survey.reading]
            subject.readings = baselines.thin(
                readings, subject.onset, _KEPT_BYTES // (self._subjects or 1)
            )
        self._done(subject)


def _is_rising(subject: Subject) -> bool:
    return subject.assessment.verdict in (Verdict.GROWING, Verdict.LEAKING)
