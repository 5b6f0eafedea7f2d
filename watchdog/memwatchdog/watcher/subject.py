"""Everything that is held about one program run by one process, for one target."""

import time
from collections.abc import Sequence

from memwatchdog.analysis.baselines import Reading
from memwatchdog.analysis.monitor import Monitor
from memwatchdog.model.incident import BlamedLibrary
from memwatchdog.model.layout import Growth, Layout
from memwatchdog.model.process import ProcessKey
from memwatchdog.model.rules import DetectRules, Target
from memwatchdog.model.sample import Sample
from memwatchdog.model.status import TargetStatus, Vitals
from memwatchdog.model.verdict import Alert, Limit
from memwatchdog.probe.cgroups import Cgroup
from memwatchdog.probe.counters import CounterReader, Counters
from memwatchdog.probe.matching import Candidate
from memwatchdog.probe.procfs import ProcFS
from memwatchdog.probe.vitals import Surroundings

_NOTHING_SLOW = (None,) * 5


class Subject:
    def __init__(
        self, procfs: ProcFS, target: Target, found: Candidate, rules: DetectRules
    ) -> None:
        self.target = target
        self.found = found
        self.process = ProcessKey(procfs.boot_id, found.pid, found.stat.start_ticks)
        stat = found.stat if found.view == found.pid else procfs.stat(found.view)
        self.reader = CounterReader(procfs, found.view, stat)
        self.monitor = Monitor(rules)
        self.assessment = self.monitor.assessment
        self.watched_since = time.monotonic()
        self.ended = False

        self.samples = 0
        self.sample = Sample(0.0)
        self.counters: Counters | None = None
        self._slow: tuple[int | None, ...] = _NOTHING_SLOW

        self.vitals = Vitals()
        self.vitals_due = 0.0
        self.checkups = 0
        self.surroundings: Surroundings | None = None
        self.limits: Sequence[Limit] = ()
        self.cgroup: Cgroup | None = None
        self.cgroup_oom_kills: int | None = None

        self.readings: list[Reading] = []
        self.layout: Layout | None = None
        self.baseline: Layout | None = None
        self.growth: Growth | None = None
        self.surveyed_counters: Counters | None = None
        self.survey_due = 0.0
        self.unreadable = False

        self.blamed: tuple[BlamedLibrary, ...] = ()
        self.incident: str | None = None

    @property
    def onset(self) -> float | None:
        trend = self.assessment.worst
        return trend.onset if trend else None

    def observe(self, now: float, counters: Counters) -> tuple[Alert, ...]:
        """Feed the monitor these counters, with any slower readings that have come in since."""
        self.sample = sample = Sample(now, *counters, *self._slow)  # type: ignore[arg-type]
        self._slow = _NOTHING_SLOW
        self.counters = counters
        self.samples += 1
        alerts = self.monitor.observe(sample)
        self.assessment = self.monitor.assessment
        return alerts

    def note_vitals(self, vitals: Vitals) -> None:
        """While no counter has moved, the last count of mappings still holds."""
        self.vitals = vitals
        unmoved = self.layout and self.counters is self.surveyed_counters
        mappings = self.layout.total.mappings if self.layout and unmoved else self._slow[2]
        self._slow = (vitals.gpu_bytes, vitals.kernel_bytes, mappings, *vitals[:2])

    def note_layout(self, layout: Layout) -> None:
        self.layout = layout
        self._slow = (*self._slow[:2], layout.total.mappings, *self._slow[3:])

    def status(self) -> TargetStatus:
        return TargetStatus(
            self.target.name,
            self.process.pid,
            self.found.name,
            self.found.labels,
            self.samples,
            self.sample,
            self.vitals,
            self.assessment,
            self.layout,
            self.growth,
            self.blamed,
            self.incident,
        )
