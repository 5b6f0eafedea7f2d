"""One process's past in a single sitting, held in bounded memory."""

from memwatchdog.analysis.attribution import attribute
from memwatchdog.analysis.monitor import Monitor
from memwatchdog.model.layout import Layout
from memwatchdog.model.rules import DetectRules
from memwatchdog.model.sample import Sample
from memwatchdog.model.status import TargetStatus
from memwatchdog.watcher.subject import Subject

_MAX_SAMPLES = 2048
_MAX_LAYOUTS = 64


class Trail:
    """When it is full it drops every other entry, and from then on takes half as many."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.samples: list[Sample] = []
        self._layouts: list[Layout] = []
        self._pending: Sample | None = None
        self._stride = self._layout_stride = 1
        self._layouts_seen = 0
        self._last_layout: Layout | None = None

    @property
    def seconds(self) -> float:
        return self.subject.sample.time - self.subject.watched_since

    def extend(self) -> None:
        """Take the subject's new sample and, if there is one, its new layout."""
        subject = self.subject
        self._pending = _merged(self._pending, subject.sample) if self._pending else subject.sample
        if subject.samples % self._stride == 0:
            self.samples.append(self._pending)
            self._pending = None
        if len(self.samples) == _MAX_SAMPLES:
            self.samples = list(map(_merged, self.samples[::2], self.samples[1::2]))
            self._stride *= 2
        if subject.layout and subject.layout is not self._last_layout:
            self._last_layout = subject.layout
            if self._layouts_seen % self._layout_stride == 0:
                self._layouts.append(subject.layout)
            self._layouts_seen += 1
        if len(self._layouts) == _MAX_LAYOUTS:
            self._layouts = self._layouts[::2]
            self._layout_stride *= 2

    def judged(self, rules: DetectRules) -> TargetStatus:
        """Replay it under other rules: how long a command will run is known only afterwards."""
        monitor = Monitor(rules)
        monitor.set_limits(self.subject.limits)
        for sample in self.samples:
            monitor.observe(sample)
        trend, growth = monitor.assessment.worst, None
        if trend and trend.onset is not None and self._last_layout:
            onset, last = trend.onset, self._last_layout
            earlier = [layout for layout in self._layouts if layout is not last]
            since = [layout for layout in earlier if layout.time >= onset] or earlier[-1:]
            growth = attribute(since[0], last) if since else None
        return self.subject.status()._replace(assessment=monitor.assessment, growth=growth)


def _merged(earlier: Sample, later: Sample) -> Sample:
    """Return the later sample, with any of the slower readings that only the earlier has."""
    return Sample.from_columns(later.time, earlier.columns() | later.columns())
