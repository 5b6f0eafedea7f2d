"""The work of `check`, apart from its options so that `--help` need not load it."""

import sys
import time
from collections import deque
from dataclasses import replace
from typing import BinaryIO

from memwatchdog.analysis.gate import MIN_RUN_S, Outcome, judge_run
from memwatchdog.analysis.monitor import rules_for_run
from memwatchdog.cli.common import print_json
from memwatchdog.config import Settings
from memwatchdog.export.documents import Document, process_document
from memwatchdog.export.junit import junit_xml
from memwatchdog.model.rules import DetectRules, WatchRules
from memwatchdog.model.status import TargetStatus
from memwatchdog.model.units import MINUTE
from memwatchdog.model.verdict import Verdict
from memwatchdog.probe.lookup import find_process
from memwatchdog.probe.procfs import ProcFS
from memwatchdog.report.summary import show_outcome
from memwatchdog.watcher.command import Command
from memwatchdog.watcher.sitting import Sitting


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
    sitting = Sitting(_watch_rules(settings, duration_s or MINUTE / 2), watched, None)
    deque(sitting.ticks(duration_s), maxlen=0)

    seconds = max((trail.seconds for trail in sitting.trails), default=0.0)
    seconds = seconds if pid and sitting.outlived else sitting.seconds
    rules = _detect_rules(settings, seconds if seconds >= MIN_RUN_S else 10 * MIN_RUN_S)
    processes = [trail.judged(rules) for trail in sitting.trails]
    processes.sort(key=lambda process: process.severity, reverse=True)
    cut_short = "The process ended" if pid and sitting.outlived else None
    outcome = judge_run(
        next(iter(processes), None),
        seconds,
        failure=sitting.failure,
        cut_short="The check was interrupted" if sitting.interrupted else cut_short,
    )
    if junit:
        junit.write(junit_xml(" ".join(argv) or f"pid {pid}", outcome, processes, seconds))
        junit.flush()
    if as_json:
        print_json(_document(outcome, processes, seconds))
    show_outcome(outcome, [] if as_json else processes, stderr=as_json)
    return outcome


def _detect_rules(settings: Settings, seconds: float) -> DetectRules:
    if "min_duration" in settings.detect.model_fields_set:
        return settings.detect_rules
    return rules_for_run(seconds, settings.detect_rules)


def _watch_rules(settings: Settings, seconds: float) -> WatchRules:
    interval_s = min(max(seconds / 100, 0.1), 1.0)
    return replace(
        settings.watch_rules,
        detect=_detect_rules(settings, seconds),
        interval_s=interval_s,
        smaps_interval_s=min(max(seconds / 60, 2 * interval_s), MINUTE),
    )


def _document(outcome: Outcome, processes: list[TargetStatus], seconds: float) -> Document:
    """The worst process's keys stand at the top."""
    offset = time.time() - time.monotonic()
    documents = [process_document(process, offset) for process in processes]
    unknown = {"verdict": Verdict.LEARNING, "slope_bytes_per_second": None, "growing_region": None}
    return {
        "result": outcome.result,
        "message": outcome.message,
        "duration_seconds": round(seconds, 3),
        **(documents[0] if documents else unknown),
        "processes": documents,
    }
