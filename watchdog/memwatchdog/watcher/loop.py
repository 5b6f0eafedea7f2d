"""Match, sample, monitor: once every interval."""

import resource
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from memwatchdog.model.errors import CannotDo, ProcessGone
from memwatchdog.model.rules import Target, WatchRules
from memwatchdog.model.status import Coverage, TargetStatus
from memwatchdog.model.verdict import Alert, AlertKind
from memwatchdog.probe.cgroups import read_oom_kills
from memwatchdog.probe.gpu import GpuReader
from memwatchdog.probe.machine import read_paging
from memwatchdog.probe.matching import Candidate
from memwatchdog.probe.procfs import ProcFS
from memwatchdog.probe.vitals import Checkup, VitalsReader
from memwatchdog.watcher.finder import Finder
from memwatchdog.watcher.listener import Listener
from memwatchdog.watcher.subject import Subject
from memwatchdog.watcher.surveys import Surveyor
from memwatchdog.watcher.workers import Inbox, Workers

_MAX_READERS = 16
_STALL_S = 10.0
_SPARE_DESCRIPTORS = 128
"""Left for HTTP clients, the database, captures and the readers."""
_PATIENCE_S = 2.0
"""How long an alert waits for a fresh smaps, and new rules for every process to be examined."""


class Watcher:
    """Call its methods from one thread; `statuses` and `coverage` may be called from any."""

    def __init__(
        self,
        rules: WatchRules,
        listener: Listener,
        inbox: Inbox | None = None,
        procfs: ProcFS | None = None,
        *,
        own_children: bool = False,
    ) -> None:
        self.inbox = inbox or Inbox()
        self.last_pass_at = time.monotonic()
        self.pass_duration_s = 0.0
        self._listener, self._procfs = listener, procfs or ProcFS()
        self._subjects: dict[tuple[str, int], Subject] = {}
        self._held: dict[Subject, tuple[float, list[Alert]]] = {}
        self._readers = Workers("read", self.inbox, listener.failed, max_threads=_MAX_READERS)
        self._finder = Finder(
            self._procfs, self._readers, rules, self._mark, own_children=own_children
        )
        self._surveyor = Surveyor(
            self._procfs, self._readers, rules.smaps_interval_s, self._release
        )
        self._free_descriptors = _raise_descriptor_limit() - _SPARE_DESCRIPTORS
        self._swap_state, kills = read_paging(self._procfs.root)
        self._oom_kills = (kills, kills, kills)
        self._gpu: GpuReader | None = None
        self._stale = self.settled = False
        self._next_tick = self.last_pass_at
        self.retune(rules)

    @property
    def subjects(self) -> list[Subject]:
        return list(self._subjects.values())

    @property
    def stalled(self) -> bool:
        return time.monotonic() - self.last_pass_at > max(3 * self.rules.interval_s, _STALL_S)

    def statuses(self) -> list[TargetStatus]:
        return [subject.status() for subject in self.subjects]

    def coverage(self) -> list[Coverage]:
        subjects = self.subjects
        watched = Counter(subject.target.name for subject in subjects)
        unreadable = Counter(subject.target.name for subject in subjects if subject.unreadable)
        names = [target.name for target in self.rules.targets] or watched
        return [Coverage(n, watched[n], unreadable[n], self._finder.left_out[n]) for n in names]

    @property
    def denied(self) -> int:
        """How many processes could not be tested against the matchers."""
        return self._finder.denied

    def retune(self, rules: WatchRules) -> None:
        """Take new rules. Processes that still match keep all that is known about them."""
        self.rules = rules
        self.settled = False
        self._settle_by = time.monotonic() + _PATIENCE_S
        self._next_tick = min(self._next_tick, time.monotonic())
        self._finder.retune(rules)
        self._surveyor.interval_s = rules.smaps_interval_s
        if self._gpu:
            self._gpu.close()
        self._gpu = GpuReader(self._procfs.root, rules.smaps_interval_s / 2) if rules.gpu else None
        self._vitals = VitalsReader(self._procfs, min(rules.interval_s / 2, 1.0), self._gpu)
        for subject in self.subjects:
            subject.monitor.retune(rules.detect)
            subject.vitals_due = subject.survey_due = 0.0

    def step(self, max_wait_s: float = float("inf")) -> bool:
        """Wait for the next tick or a worker's result. Return whether a tick was made."""
        waiting = self._held or not self.settled or self._readers.backlog
        wait_s = min(
            self._next_tick - time.monotonic(), 0.25 if waiting else max_wait_s, max_wait_s
        )
        self.inbox.serve(wait_s)
        self._readers.relieve()
        now = time.monotonic()
        ticked = now >= self._next_tick
        if ticked:
            # After a stall, carry on from now rather than catch up in a burst.
            self._next_tick += self.rules.interval_s
            if self._next_tick < now + self.rules.interval_s / 2:
                self._next_tick = now + self.rules.interval_s
            self._guarded(self._tick)
        if self.settled or self._finder.settled or now > self._settle_by:
            if self._stale:
                self._guarded(self._reconcile)
            self.settled = True
        for subject, (deadline, _) in list(self._held.items()):
            if now > deadline:
                self._release(subject)
        return ticked

    def announce(self, subject: Subject, alerts: tuple[Alert, ...]) -> None:
        """Pass alerts to the listener, once a fresh smaps can say where the growth is."""
        self._held.setdefault(subject, (time.monotonic() + _PATIENCE_S, []))[1].extend(alerts)
        if all(alert.kind is AlertKind.CLEARED for alert in alerts):
            self._release(subject)
        else:
            self._surveyor.start(subject)

    def close(self) -> None:
        for subject in self.subjects:
            self._release(subject)
            subject.reader.close()
        if self._gpu:
            self._gpu.close()

    def _guarded(self, action: Callable[[], None]) -> None:
        try:
            action()
        except OSError as error:  # Out of descriptors or memory; the next tick tries again.
            self._listener.failed(error)

    def _mark(self) -> None:
        self._stale = True

    def _tick(self) -> None:
        started = time.monotonic()
        self._surveyor.between_ticks.clear()
        try:
            swap_state, kills = read_paging(self._procfs.root)
            swap_moved, self._swap_state = swap_state != self._swap_state, swap_state
            self._oom_kills = (*self._oom_kills[1:], kills)
            self._sample(self.subjects, swap_moved)
            self.last_pass_at = time.monotonic()
            self.pass_duration_s = self.last_pass_at - started
            self._finder.scan()
            self._look_closer(self.subjects, started)
        finally:
            self._surveyor.between_ticks.set()

    def _sample(self, subjects: list[Subject], swap_moved: bool) -> None:
        now = round(time.monotonic(), 3)  # As history stores it, so that a replay is exact.
        sampled, alerted = [], []
        for subject in subjects:
            try:
                alerts = subject.observe(now, subject.reader.read(swap_moved))
            except ProcessGone:
                self._end(subject)
                continue
            except (CannotDo, OSError) as error:
                self._listener.failed(error)
                continue
            sampled.append(subject)
            if alerts:
                alerted.append((subject, alerts))
        self._listener.sampled(sampled)
        for subject, alerts in alerted:
            self.announce(subject, alerts)

    def _look_closer(self, subjects: list[Subject], now: float) -> None:
        period = self.rules.smaps_interval_s
        for subject in subjects:
            if subject.vitals_due <= now:
                # The first period is cut by a share that differs by pid, to spread the reads.
                share = 0.95 if subject.vitals_due else subject.process.pid * 0.618 % 1
                subject.vitals_due = now + period * share
                job = partial(self._check_up, subject)
                self._readers.submit(job, partial(self._take_checkup, subject), key=(subject,))
        self._surveyor.schedule(subjects, now, len(self._subjects))

    def _check_up(self, subject: Subject) -> Checkup | None:
        """A process changes its cgroup and limits early if ever; they matter once it grows."""
        quiet = subject.onset is None and subject.checkups > 2 and subject.checkups % 10
        known, limit_bytes = subject.surroundings if quiet else None, subject.target.limit_bytes
        with suppress(CannotDo):
            return self._vitals.read(subject.found.view, subject.sample, limit_bytes, known)
        return None

    def _take_checkup(self, subject: Subject, checkup: Checkup | None) -> None:
        if subject.ended or checkup is None:
            return
        if subject.found.view == subject.process.pid and not checkup.stat.runs_same_program(
            subject.found.stat
        ):
            self._end(subject)
            return
        subject.note_vitals(checkup.vitals)
        subject.cgroup, subject.cgroup_oom_kills = checkup.cgroup, checkup.oom_kills
        subject.limits, subject.surroundings = checkup.limits, checkup.surroundings
        subject.checkups += 1
        subject.monitor.set_limits(checkup.limits)

    def _release(self, subject: Subject) -> None:
        for alert in self._held.pop(subject, (0.0, []))[1]:
            self._listener.alerted(subject, alert)

    def _reconcile(self) -> None:
        self._stale = False
        wanted = self._finder.wanted(set(self._subjects))
        for key, subject in list(self._subjects.items()):
            target, found = wanted.get(key, (None, None))
            if target and found and found.stat.runs_same_program(subject.found.stat):
                subject.target, subject.found = target, found._replace(view=subject.found.view)
            else:
                self._end(subject, examined=True)
        ours = self._gpu.child_pid if self._gpu else None
        new = [key for key in wanted if key not in self._subjects and key[1] != ours]
        begun = [self._begin(*wanted[key]) for key in new]
        self._sample(list(filter(None, begun)), swap_moved=False)
        self._look_closer([t for t in begun if t and not t.ended], time.monotonic())

    def _begin(self, target: Target, found: Candidate) -> Subject | None:
        try:
            subject = Subject(self._procfs, target, found, self.rules.detect)
            if self._free_descriptors > 0:
                subject.reader.hold_descriptor()
            try:
                subject.reader.read(swap_moved=False)
            except (CannotDo, OSError):
                subject.reader.close()
                raise
        except CannotDo:
            self._finder.forget(found.pid)
            return None
        self._free_descriptors -= subject.reader.holds_descriptor
        self._listener.started(subject)
        self._subjects[target.name, found.pid] = subject
        return subject

    def _end(self, subject: Subject, *, examined: bool = False) -> None:
        self._release(subject)
        subject.ended = True
        del self._subjects[subject.target.name, subject.process.pid]
        self._free_descriptors += subject.reader.holds_descriptor
        subject.reader.close()
        if not examined:
            self._finder.forget(subject.process.pid)
            self._mark()  # It may have made room under the cap.
        died = not self._procfs.has_memory(subject.process)
        self._listener.ended(
            subject, died=died, oom_killed=self._was_oom(subject) if died else False
        )

    def _was_oom(self, subject: Subject) -> bool | None:
        """The kernel counts kills but names no victim, so this goes by when and where."""
        before, now = self._oom_kills[0], read_paging(self._procfs.root)[1]
        if before is None or now is None:
            return None
        if now == before:
            return False
        kills = read_oom_kills(subject.cgroup) if subject.cgroup else None
        if kills is None or subject.cgroup_oom_kills is None:
            return True  # Its cgroup went with it, just as the OOM killer struck.
        return kills > subject.cgroup_oom_kills


def _raise_descriptor_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2**17 if hard == resource.RLIM_INFINITY else min(hard, 2**17)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return min(abs(resource.getrlimit(resource.RLIMIT_NOFILE)[0]), 2**17)
