"""Puts incidents on disk, and finds them again after a restart."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from memwatchdog.analysis import baselines
from memwatchdog.daemon.archive import Archive
from memwatchdog.daemon.housekeeping import clock_offset
from memwatchdog.daemon.log import log
from memwatchdog.daemon.state_dir import StateDir
from memwatchdog.model.errors import BadInput
from memwatchdog.model.incident import Incident
from memwatchdog.model.rules import CapturePolicy
from memwatchdog.model.verdict import Alert
from memwatchdog.store import incidents, retention
from memwatchdog.store.files import writing
from memwatchdog.store.series import write_series
from memwatchdog.watcher.subject import Subject


def draft(subject: Subject, alert: Alert, policy: CapturePolicy) -> Incident:
    """Describe an alert, moving its times from the samples' clock to Unix seconds."""
    offset, trend = clock_offset(), alert.trend
    growth = subject.growth if trend.signal.in_smaps else None
    changes = subject.monitor.change_points(trend.signal)
    return Incident(
        target=subject.target.name,
        name=subject.found.name,
        **subject.process._asdict(),
        trigger=alert.kind,
        at=alert.at + offset,
        trend=trend.shifted(offset),
        forecast=alert.forecast,
        change_points=tuple(replace(change, time=change.time + offset) for change in changes),
        attribution=growth.describe() if growth else "",
        growth=growth,
        policy=policy,
    )


def smaps_files(subject: Subject) -> dict[str, Iterable[bytes]]:
    if not subject.readings:
        return {}
    measured_from = subject.baseline.time if subject.baseline else subject.onset
    return {
        incidents.SMAPS_ONSET: baselines.at_onset(subject.readings, measured_from).text(),
        incidents.SMAPS_NOW: subject.readings[-1].text(),
    }


class Cabinet:
    """For the storage worker, once start-up is over."""

    def __init__(self, state_dir: StateDir, archive: Archive) -> None:
        self._root, self._archive = state_dir.incidents, archive

    def existing(self) -> Iterator[tuple[Path, Incident]]:
        for record in sorted(self._root.glob(f"[!.]*/{incidents.RECORD}")):
            try:
                yield record.parent, incidents.load(record.parent)
            except BadInput as error:
                log.warning("incident unreadable", error=str(error))

    def file(
        self, incident: Incident, life: str, files: dict[str, Iterable[bytes]]
    ) -> Path | OSError:
        try:
            files = {**files, incidents.SERIES: self._series(life)}
            folder = incidents.create(self._root, incident, files)
        except OSError as error:
            return error
        retention.make_room(self._root, incident.policy.max_disk_bytes, keep=folder)
        return folder

    def close(self, folder: Path, closed: Incident, life: str | None) -> bool:
        """Add how it ended, and the series up to then. False if the quota has taken the folder."""
        if not folder.exists():
            return False
        ending = {
            "cleared_at": closed.cleared_at,
            "outcome": closed.outcome,
            "ending": closed.ending,
        }
        incidents.update(folder, lambda now: replace(now, **ending))  # type: ignore[arg-type]
        if life:
            with writing(folder / incidents.SERIES) as file:
                file.writelines(self._series(life))
        return True

    def _series(self, life: str) -> Iterator[bytes]:
        return write_series(self._archive.samples(life), clock_offset())
