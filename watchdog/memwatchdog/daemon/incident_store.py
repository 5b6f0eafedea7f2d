"""Puts incidents on disk, and finds them again after a restart."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from memwatchdog.daemon.history_store import HistoryStore
from memwatchdog.daemon.log import failed, log
from memwatchdog.daemon.state_dir import StateDir
from memwatchdog.model.errors import BadInput
from memwatchdog.model.incident import Incident
from memwatchdog.model.units import format_size
from memwatchdog.probe.machine import clock_offset
from memwatchdog.store import incidents, retention
from memwatchdog.store.files import writing
from memwatchdog.store.series import write_series


class IncidentStore:
    """For the storage worker, once start-up is over."""

    def __init__(self, state_dir: StateDir, history: HistoryStore) -> None:
        self._root, self._history = state_dir.incidents, history

    def existing(self) -> Iterator[tuple[Path, Incident]]:
        for folder in retention.incident_folders(self._root):
            try:
                yield folder, incidents.load(folder)
            except BadInput as error:
                log.warning("incident unreadable", error=str(error))

    def create(
        self, record: Incident, life: str, files: dict[str, Iterable[bytes]]
    ) -> Path | Exception:
        """Return what went wrong in place of raising it: the alert must go out either way."""
        try:
            series = {incidents.SERIES: self._series(life)}
            folder = incidents.create(self._root, record, files | series)
        except Exception as error:
            if not isinstance(error, OSError):
                failed(error)
            return error
        retention.make_room(self._root, record.policy.max_disk_bytes, keep=folder)
        self.log_deletions()
        return folder

    def amend(self, folder: Path, change: Callable[[Incident], Incident]) -> None:
        if folder.exists():
            incidents.update(folder, change)

    def close(self, folder: Path, closed: Incident, life: str | None) -> bool:
        """Add how it ended, and the series up to then. False if the quota has taken the folder."""
        if not (folder / incidents.RECORD).exists():
            return False
        incidents.update(
            folder,
            lambda now: replace(
                now, cleared_at=closed.cleared_at, outcome=closed.outcome, ending=closed.ending
            ),
        )
        if life:
            with writing(folder / incidents.SERIES) as file:
                file.writelines(self._series(life))
            retention.make_room(self._root, closed.policy.max_disk_bytes, keep=folder)
            self.log_deletions()
        return True

    def log_deletions(self) -> None:
        """Those of captures too, which run in a child and cannot reach the log."""
        for deletion in retention.take_deletions(self._root):
            size = format_size(deletion.size_bytes)
            log.warning("evidence deleted", path=deletion.path, size=size, cause=deletion.cause)

    def _series(self, life: str) -> Iterator[bytes]:
        return write_series(self._history.samples(life), clock_offset())
