"""Wires the parts together, and runs them until a signal says to stop."""

import gc
import signal
import time
from collections.abc import Callable
from functools import partial

from memwatchdog import __version__
from memwatchdog.config import Settings
from memwatchdog.daemon import log as logs
from memwatchdog.daemon.actions import Actions
from memwatchdog.daemon.archive import Archive
from memwatchdog.daemon.coverage import CoverageLog
from memwatchdog.daemon.desk import Desk
from memwatchdog.daemon.filing import Cabinet
from memwatchdog.daemon.housekeeping import Housekeeping, clock_offset
from memwatchdog.daemon.log import log
from memwatchdog.daemon.recorder import Recorder
from memwatchdog.daemon.routes import routes
from memwatchdog.daemon.state_dir import StateDir
from memwatchdog.daemon.systemd import Notifier
from memwatchdog.export.metrics import Metrics
from memwatchdog.export.server import Server, listen
from memwatchdog.model.errors import BadInput
from memwatchdog.model.incident import Ending
from memwatchdog.model.status import DaemonStatus
from memwatchdog.model.units import format_size
from memwatchdog.model.verdict import Alert
from memwatchdog.probe.procfs import ProcFS
from memwatchdog.watcher.listener import Listener
from memwatchdog.watcher.loop import Watcher
from memwatchdog.watcher.subject import Subject
from memwatchdog.watcher.workers import Inbox, Workers

_FLUSHES_PER_SNAPSHOT = 12
_SHUTDOWN_S = 1.5
_ENDINGS = {
    "oom_killed": "the OOM killer took the process",
    "exited": "the process exited",
    "released": "the process ran another program, or no longer matches",
}


class Daemon(Listener):
    def __init__(self, load_settings: Callable[[], Settings]) -> None:
        self._load_settings = load_settings
        self._settings = settings = load_settings()
        logs.configure(settings.log_level)
        self._inbox = inbox = Inbox()
        self._stopping = False
        self._catch_signals()
        self._socket = listen(*settings.listen)
        state_dir, procfs = StateDir(settings.state_dir), ProcFS()
        self._notifier = Notifier()
        self._metrics = Metrics(__version__, self._status)
        self._storage = Workers("storage", inbox, logs.failed, max_waiting=10_000)
        self._archive = Archive(state_dir)
        self._recorder = Recorder(self._archive, self._storage, procfs)
        self._actions = Actions(settings, inbox, self._metrics)
        cabinet = Cabinet(state_dir, self._archive)
        self._desk = Desk(
            state_dir, cabinet, self._recorder, self._actions, self._metrics, inbox, self._storage
        )
        self._desk.recover()
        self._recorder.recover(settings.detect_rules)
        self._watcher = Watcher(settings.watch_rules, self, inbox, procfs)
        self._housekeeping = Housekeeping(inbox)
        self._coverage = CoverageLog()

    def run(self) -> None:
        watcher, metrics, settings = self._watcher, self._metrics, self._settings
        metrics.last_pass.set_function(lambda: watcher.last_pass_at + clock_offset())
        metrics.pass_duration.set_function(lambda: watcher.pass_duration_s)
        metrics.stalled.set_function(lambda: watcher.stalled)
        metrics.storage_up.set_function(lambda: self._archive.healthy)
        self._apply(settings)
        gc.freeze()  # What start-up made stays for good; the collector need not walk it.
        while not watcher.settled and not self._stopping:
            watcher.step()
        Server(self._socket, routes(watcher, metrics, self._status), logs.failed).start()
        log.info(
            "started",
            version=__version__,
            url=f"http://{settings.listen._replace(port=self._socket.getsockname()[1])}",
            state_dir=str(settings.state_dir),
            targets=[target.label for target in settings.targets] or "the largest processes",
        )
        self._notifier.send("READY=1")
        ticked = True
        while not self._stopping:
            if ticked and watcher.settled:
                self._coverage.update(watcher)
            self._housekeeping.follow_clock()
            if not watcher.stalled:
                self._notifier.feed_watchdog()
            ticked = watcher.step(self._notifier.feed_every_s)
        self._shut_down()

    def started(self, subject: Subject) -> None:
        alerts = self._recorder.begin(subject)
        log.info(
            "watching",
            target=subject.target.name,
            pid=subject.process.pid,
            name=subject.found.name,
            earlier_samples=subject.samples or None,
        )
        self._desk.adopt(subject)
        if alerts:
            self._watcher.announce(subject, alerts)

    def sampled(self, subjects: list[Subject]) -> None:
        self._recorder.add_samples(subjects)

    def alerted(self, subject: Subject, alert: Alert) -> None:
        self._recorder.add_alert(subject, alert)
        self._desk.alerted(subject, alert)

    def ended(self, subject: Subject, *, died: bool, oom_killed: bool | None) -> None:
        ending = "oom_killed" if oom_killed else "exited" if died else "released"
        target, rss = subject.target.name, subject.sample.rss_bytes
        (log.error if oom_killed else log.info)(
            "process OOM-killed" if oom_killed else "process ended",
            target=target,
            pid=subject.process.pid,
            cause=_ENDINGS[ending],
            verdict=subject.assessment.verdict.value,
            rss=None if rss is None else format_size(rss),
        )
        if oom_killed:
            self._metrics.oom_kills.labels(target).inc()
        if (lives := self._recorder.end(subject, ending)) > 1:
            log.warning(
                "leaks in every life", target=target, lives=lives, see="memwatchdog history"
            )
        self._desk.ended(
            subject, _ENDINGS[ending], Ending(time.time(), oom_killed) if died else None
        )

    def failed(self, error: Exception) -> None:
        self._metrics.read_errors.inc()
        logs.failed(error)

    def _status(self) -> DaemonStatus:
        streaks = dict(self._recorder.streaks.counts)
        return DaemonStatus(
            self._watcher.statuses(), self._watcher.coverage(), streaks, clock_offset()
        )

    def _catch_signals(self) -> None:
        def stop(*_: object) -> None:
            self._stopping = True

        signal.set_wakeup_fd(self._inbox.wakeup_descriptor, warn_on_full_buffer=False)
        signal.signal(signal.SIGTERM, stop)
        signal.signal(signal.SIGINT, stop)
        signal.signal(signal.SIGHUP, lambda *_: self._inbox.post(self._reload))

    def _apply(self, settings: Settings) -> None:
        self._settings = self._actions.settings = settings
        for target in settings.watched_targets:
            self._metrics.expect(target)
        period_s = settings.flush_interval_s
        self._housekeeping.every(period_s, "flush", self._flush)
        snapshot = partial(self._recorder.flush, state=True)
        self._housekeeping.every(period_s * _FLUSHES_PER_SNAPSHOT, "snapshot", snapshot)

    def _flush(self) -> None:
        history = self._settings.history
        if self._watcher.settled:
            self._recorder.release_unclaimed()
            self._desk.close_unclaimed()
        self._recorder.flush()
        self._storage.submit(
            partial(self._archive.prune, history.max_disk, history.full_resolution)
        )
        self._desk.review()

    def _reload(self) -> None:
        self._notifier.reloading()
        try:
            fresh = self._load_settings()
        except BadInput as error:
            log.error("reload refused", error=str(error), effect="the old settings stay")
        else:
            fixed = {key: getattr(self._settings, key) for key in ("listen", "state_dir")}
            ignored = [key for key, value in fixed.items() if getattr(fresh, key) != value]
            logs.configure(fresh.log_level)
            self._apply(fresh.model_copy(update=fixed))
            self._watcher.retune(fresh.watch_rules)
            log.info("reloaded", needs_restart=ignored or None)
        self._notifier.send("READY=1")

    def _shut_down(self) -> None:
        deadline = time.monotonic() + _SHUTDOWN_S
        self._notifier.send("STOPPING=1")
        self._housekeeping.close()
        self._desk.stop()
        self._watcher.close()
        self._recorder.flush(state=True)
        while (self._storage.busy or self._desk.busy) and time.monotonic() < deadline:
            self._inbox.serve(0.02)
        if not self._storage.busy:
            self._archive.close()
        log.info("stopped")
