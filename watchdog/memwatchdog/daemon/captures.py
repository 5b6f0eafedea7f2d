"""Runs the capture child for an incident, and tidies up after one that did not finish."""

import sys
from dataclasses import replace
from pathlib import Path

from memwatchdog.daemon.children import Children
from memwatchdog.daemon.log import log
from memwatchdog.daemon.state_dir import StateDir
from memwatchdog.model.incident import Artifact, Incident
from memwatchdog.model.units import format_duration
from memwatchdog.probe.pauses import resume_abandoned
from memwatchdog.probe.procfs import ProcFS
from memwatchdog.store import incidents, retention


def tidy(state_dir: StateDir) -> None:
    """Undo what a killed capture can leave: a stopped process and partial files."""
    for pid in resume_abandoned(ProcFS(), state_dir.path):
        log.warning("process resumed", pid=pid, cause="a capture died while it was attaching")
    retention.clean_partials(state_dir.incidents)


def capture(children: Children, state_dir: StateDir, folder: Path, deadline_s: float) -> Incident:
    """Block until the child is done, and return the incident as it left it."""
    try:
        ended = children.run([sys.executable, "-m", "memwatchdog.capture", str(folder)], deadline_s)
    except OSError as error:
        return abandon(folder, f"The capture could not be started: {error}")
    if ended.output:
        log.warning("capture complained", incident=str(folder), output=ended.output)
    if ended.status == 0:
        return incidents.load(folder)
    for pid in resume_abandoned(ProcFS(), state_dir.path):
        log.warning("process resumed", pid=pid, cause="its capture was ended while attaching")
    retention.remove_abandoned(folder, ".*.partial")
    if ended.status is None:
        limit = f"capture.deadline ({format_duration(deadline_s)})"
        return abandon(folder, f"The capture was ended, at {limit} or as the daemon stopped")
    return abandon(folder, f"The capture died with status {ended.status}. See the daemon's log")


def refresh(children: Children, state_dir: StateDir, folder: Path, deadline_s: float) -> Incident:
    """Rewrite a closed incident's report. It is too late for evidence that was never taken."""
    abandon(folder, "The capture was interrupted, and the incident has since closed")
    return capture(children, state_dir, folder, deadline_s)


def abandon(folder: Path, why: str) -> Incident:
    """Record as failed each method that has no result."""

    def fail_the_rest(incident: Incident) -> Incident:
        done = {artifact.method for artifact in incident.artifacts}
        failures = [
            Artifact(m, "failed", detail=f"{why}.") for m in incident.methods if m not in done
        ]
        return replace(incident, artifacts=(*incident.artifacts, *failures))

    return incidents.update(folder, fail_the_rest)
