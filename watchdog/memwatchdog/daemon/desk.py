"""Takes an alert through to its end: incident folder, webhook, capture, command, and closing."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from memwatchdog.analysis.policy import decide
from memwatchdog.daemon import captures, filing
from memwatchdog.daemon.actions import Actions
from memwatchdog.daemon.children import Children
from memwatchdog.daemon.filing import Cabinet
from memwatchdog.daemon.log import failed, log
from memwatchdog.daemon.recorder import Recorder
from memwatchdog.daemon.state_dir import StateDir
from memwatchdog.export.documents import Document, incident_document
from memwatchdog.export.metrics import Metrics
from memwatchdog.model.errors import MemwatchdogError
from memwatchdog.model.incident import Artifact, Ending, Incident
from memwatchdog.model.phrases import headline
from memwatchdog.model.process import ProcessKey
from memwatchdog.model.units import format_duration, format_rate
from memwatchdog.model.verdict import Alert, AlertKind, Verdict
from memwatchdog.watcher.subject import Subject
from memwatchdog.watcher.workers import Inbox, Workers

_TRIGGERS = {AlertKind.LEAK: "leak detected", AlertKind.LIMIT_NEAR: "limit near"}
_MAX_WAITING_CAPTURES = 50


@dataclass(eq=False, slots=True)
class _Case:
    subject: Subject
    life: str
    incident: Incident
    folder: Path | None = None
    filing: bool = False
    announced: bool = False
    commanded: bool = False

    def document(self, event: str) -> Document:
        return incident_document(event, self.incident, str(self.folder) if self.folder else None)


class Desk:
    """A process has at most one open incident for a leak and one for a near limit.

    So a leak that shows in memory, mappings and threads at once is one incident.
    """

    def __init__(
        self,
        state_dir: StateDir,
        cabinet: Cabinet,
        recorder: Recorder,
        actions: Actions,
        metrics: Metrics,
        inbox: Inbox,
        storage: Workers,
    ) -> None:
        self._state_dir, self._cabinet, self._recorder = state_dir, cabinet, recorder
        self._actions, self._metrics, self._storage = actions, metrics, storage
        self._children = Children()
        # A process about to be killed does not queue behind another's minute of tracing.
        self._lanes = {
            trigger: Workers("capture", inbox, failed, max_waiting=_MAX_WAITING_CAPTURES)
            for trigger in _TRIGGERS
        }
        self._open: dict[tuple[Subject, AlertKind], _Case] = {}
        self._captured_at: dict[tuple[str, AlertKind], float] = {}
        self._left_open: dict[tuple[str, ProcessKey, AlertKind], tuple[Path, Incident]] = {}

    @property
    def busy(self) -> bool:
        return any(lane.busy for lane in self._lanes.values())

    def recover(self) -> None:
        """Take over an earlier daemon's cooldowns and open incidents."""
        captures.tidy(self._state_dir)
        for folder, incident in self._cabinet.existing():
            if incident.methods:
                age = max(time.time() - incident.at, 0)
                self._captured_at[incident.target, incident.trigger] = time.monotonic() - age
            if incident.outcome is None:
                self._left_open[incident.target, incident.process, incident.trigger] = (
                    folder,
                    incident,
                )

    def adopt(self, subject: Subject) -> None:
        for trigger in _TRIGGERS if self._left_open else ():
            if left := self._left_open.pop((subject.target.name, subject.process, trigger), None):
                folder, incident = left
                life = self._recorder.key(subject)
                case = _Case(subject, life, incident, folder, announced=True, commanded=True)
                self._open[subject, trigger] = case
                subject.incident, subject.blamed = str(folder), incident.blamed or subject.blamed
                log.info("incident continues", **_about(subject), incident=str(folder))

    def close_unclaimed(self) -> None:
        """Close the incidents of processes that went while no daemon was watching."""
        for folder, incident in self._left_open.values():
            closed = replace(incident, outcome="the process ended unseen, or no longer matches")
            self._storage.submit(partial(self._cabinet.close, folder, closed, None))
            self._actions.post(incident_document("clear", closed, str(folder)))
        self._left_open.clear()

    def stop(self) -> None:
        self._children.stop()

    def alerted(self, subject: Subject, alert: Alert) -> None:
        about = _about(subject) | {"signal": alert.trend.signal.value}
        if alert.kind is AlertKind.CLEARED:
            log.info("leak cleared", **about, reason=alert.trend.reason)
            if subject.assessment.verdict is not Verdict.LEAKING:
                self._close(subject, AlertKind.LEAK, alert.trend.reason)
        elif case := self._open.get((subject, alert.kind)):
            if case.incident.trend.signal is not alert.trend.signal:
                summary = headline(alert.trend, None, alert.forecast)
                log.warning("also rising", **about, summary=summary, reason=alert.trend.reason)
                self._escalate(case, alert)
        else:
            incident = filing.draft(subject, alert, self._actions.settings.capture_policy)
            summary = headline(incident.trend, incident.growth, incident.forecast)
            log.warning(_TRIGGERS[alert.kind], **about, summary=summary, reason=alert.trend.reason)
            case = _Case(subject, self._recorder.key(subject), self._plan(subject, incident))
            self._open[subject, alert.kind] = case
            self._file(case)

    def _escalate(self, case: _Case, alert: Alert) -> None:
        """Tell of a second signal that ends it much sooner, like the GPU behind a driver's heap."""
        told, now = case.incident.forecast, alert.forecast
        if case.announced and now and (not told or now.seconds < told.seconds / 4):
            worse = filing.draft(case.subject, alert, case.incident.policy)
            self._actions.post(replace(case, incident=worse).document("update"))

    def ended(self, subject: Subject, outcome: str, ending: Ending | None) -> None:
        for trigger in _TRIGGERS:
            self._close(subject, trigger, outcome, ending)

    def review(self) -> None:
        """File what the disk refused before, and close what no alert will come to close."""
        settled_s = 3 * self._actions.settings.detect.min_duration
        for (subject, trigger), case in list(self._open.items()):
            watched_s = subject.sample.time - subject.watched_since
            if trigger is AlertKind.LIMIT_NEAR:
                over = not subject.assessment.near_limit and watched_s > settled_s
            else:  # Its monitor was lost with a damaged history, and the leak has since stopped.
                over = subject.assessment.verdict is Verdict.STABLE and watched_s > settled_s
            if over:
                self._close(subject, trigger, "no longer growing towards a limit")
            elif case.folder is None and not case.filing:
                self._file(case)

    def _plan(self, subject: Subject, incident: Incident) -> Incident:
        key, now = (incident.target, incident.trigger), time.monotonic()
        since_s = now - self._captured_at.get(key, -math.inf)
        decision = decide(subject.target, since_s, incident.policy)
        if decision == "capture":
            self._captured_at[key] = now
            return replace(incident, methods=subject.target.capture)
        why = f"The last capture was {format_duration(since_s)} ago, within capture.cooldown."
        skipped = tuple(
            Artifact(method, "refused", detail=why) for method in subject.target.capture
        )
        return replace(incident, artifacts=skipped)

    def _file(self, case: _Case) -> None:
        case.filing = True
        files = filing.smaps_files(case.subject)
        job = partial(self._cabinet.file, case.incident, case.life, files)
        self._storage.submit(job, partial(self._filed, case))

    def _filed(self, case: _Case, result: Path | OSError) -> None:
        case.filing, subject = False, case.subject
        if isinstance(result, Path):
            case.folder, subject.incident = result, str(result)
            log.info("incident saved", **_about(subject), incident=str(result))
            if not subject.ended:
                self._recorder.flush([subject], state=True)
            self._capture(case, captures.capture, self._captured)
        elif not case.announced:
            log.error("incident not saved", **_about(subject), error=str(result), effect="retrying")
            self._command(case)
        if not case.announced:
            case.announced = True
            self._actions.post(case.document("alert"))

    def _capture(
        self,
        case: _Case,
        work: Callable[[Children, StateDir, Path, float], Incident],
        then: Callable[[_Case, Incident | None], None],
    ) -> None:
        assert case.folder
        deadline_s = case.incident.policy.deadline_s
        job = partial(
            _attempt, partial(work, self._children, self._state_dir, case.folder, deadline_s)
        )
        if not self._lanes[case.incident.trigger].submit(job, partial(then, case)):
            why = "Too many other captures were waiting"
            self._storage.submit(partial(captures.abandon, case.folder, why), partial(then, case))

    def _captured(self, case: _Case, done: Incident | None) -> None:
        about, incident = _about(case.subject), done or case.incident
        missing = () if done else [Artifact(m, "failed") for m in incident.methods]
        for artifact in (*incident.artifacts, *missing):
            method, result = artifact.method.value, artifact.result
            self._metrics.captures.labels(incident.target, method, result).inc()
            (log.info if result == "ok" else log.warning)(
                "evidence captured" if result == "ok" else f"capture {result}",
                **about,
                method=method,
                files=[f"{case.folder}/{name}" for name in artifact.files] or None,
                pause_seconds=artifact.pause_seconds and round(artifact.pause_seconds, 3),
                detail=artifact.detail or None,
            )
        for one in incident.blamed:
            rate = format_rate(one.bytes_per_second)
            log.warning("library blamed", **about, library=one.library, via=one.function, rate=rate)
        case.incident = replace(case.incident, blamed=incident.blamed)
        if incident.blamed and case.incident.outcome is None:
            case.subject.blamed = incident.blamed
        self._command(case)

    def _command(self, case: _Case) -> None:
        """Not once it is over: a restart then would hit a healthy process, or the next one."""
        if not case.commanded and case.incident.outcome is None and not self._children.stopping:
            self._actions.run_command(case.document("alert"))
        case.commanded = True

    def _close(
        self, subject: Subject, trigger: AlertKind, outcome: str, ending: Ending | None = None
    ) -> None:
        if case := self._open.pop((subject, trigger), None):
            cleared_at = None if subject.ended else time.time()
            case.incident = replace(
                case.incident, cleared_at=cleared_at, outcome=outcome, ending=ending
            )
            if not any((subject, other) in self._open for other in _TRIGGERS):
                subject.incident, subject.blamed = None, ()
            self._storage.submit(lambda: None, lambda _: self._finish(case))  # After its filing.

    def _finish(self, case: _Case) -> None:
        def refresh_report(still_there: bool) -> None:
            if still_there:
                self._capture(case, captures.refresh, lambda *_: None)

        self._actions.post(case.document("clear"))
        if case.folder:
            job = partial(self._cabinet.close, case.folder, case.incident, case.life)
            self._storage.submit(job, refresh_report)


def _attempt(work: Callable[[], Incident]) -> Incident | None:
    try:
        return work()
    except (MemwatchdogError, OSError) as error:  # The disk is full, or the folder is gone.
        failed(error)
        return None


def _about(subject: Subject) -> dict[str, object]:
    return {"target": subject.target.name, "pid": subject.process.pid}
