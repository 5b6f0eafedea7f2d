"""The work of `check`, apart from its options so that `--help` need not load it."""

import sys
from collections import deque
from dataclasses import replace
from typing import BinaryIO

from memwatchdog.analysis.gate import MIN_RUN_S, Outcome, judge_run
from memwatchdog.analysis.monitor import rules_for_run
from memwatchdog.cli.common import print_json
from memwatchdog.config import Settings
from memwatchdog.export.documents import Document, process_document, service_document
from memwatchdog.export.junit import junit_xml
from memwatchdog.model.rules import DetectRules, WatchRules
from memwatchdog.model.status import ProcessStatus, ServiceStatus
from memwatchdog.model.units import MINUTE
from memwatchdog.model.verdict import Verdict
from memwatchdog.probe.lookup import find_process
from memwatchdog.probe.machine import clock_offset
from memwatchdog.probe.procfs import ProcFS
from memwatchdog.report.summary import show_outcome
from memwatchdog.watcher.command import Command
from memwatchdog.watcher.foreground import ForegroundWatch

_VERDICT_KEYS = ("verdict", "confirmed", "signal", "reason", "slope_bytes_per_second", "forecast")


def check(
    argv: tuple[str, ...],
    pid: int | None,
    settings: Settings,
    duration_s: float | None,
    junit: BinaryIO | None,
    *,
    as_json: bool,
) -> Outcome:
    """Watch the command or else the pid, and tell how it went."""
    duration_s = duration_s or (MINUTE if pid else None)
    watched: int | Command
    if argv:
        watched = Command(argv, sys.stderr.fileno() if as_json else None, None)
    else:
        watched = find_process(ProcFS(), str(pid)).pid
    watching = ForegroundWatch(_watch_rules(settings, duration_s or MINUTE / 2), watched, None)
    deque(watching.ticks(duration_s), maxlen=0)

    seconds = max((timeline.seconds for timeline in watching.timelines.values()), default=0.0)
    seconds = seconds if pid and watching.outlived else watching.seconds
    rules = _detect_rules(settings, seconds if seconds >= MIN_RUN_S else 10 * MIN_RUN_S)
    service, processes = watching.judged(rules)
    cut_short = "The process ended" if pid and watching.outlived else None
    outcome = judge_run(
        service,
        seconds,
        failure=watching.failure,
        cut_short="The check was interrupted" if watching.interrupted else cut_short,
    )
    if junit:
        junit.write(junit_xml(" ".join(argv) or f"pid {pid}", outcome, processes, seconds))
        junit.flush()
    if as_json:
        print_json(_document(outcome, service, processes, seconds))
    show_outcome(outcome, *((None, []) if as_json else (service, processes)), stderr=as_json)
    return outcome


def _detect_rules(settings: Settings, seconds: float) -> DetectRules:
    if "min_duration" in settings.detect.model_fields_set:
        return settings.detect_rules
    return rules_for_run(seconds, settings.detect_rules)


def _watch_rules(settings: Settings, seconds: float) -> WatchRules:
    interval_s = min(max(seconds / 400, 0.1), 1.0)
    return replace(
        settings.watch_rules,
        detect=_detect_rules(settings, seconds),
        interval_s=interval_s,
        smaps_interval_s=min(max(seconds / 60, 2 * interval_s), MINUTE),
    )


def _document(
    outcome: Outcome, service: ServiceStatus | None, processes: list[ProcessStatus], seconds: float
) -> Document:
    """The worst process's keys stand at the top, with the service's verdict where that is worse."""
    offset = clock_offset()
    documents = [process_document(process, offset) for process in processes]
    unknown = {"verdict": Verdict.LEARNING, "slope_bytes_per_second": None, "growing_region": None}
    services, top = [service_document(service)] if service else [], next(iter(documents), unknown)
    if service and service.verdict.badness > processes[0].assessment.verdict.badness:
        top = top | {key: services[0][key] for key in _VERDICT_KEYS}
    return {
        "result": outcome.result,
        "message": outcome.message,
        "duration_seconds": round(seconds, 3),
        **top,
        "services": services,
        "processes": documents,
    }
