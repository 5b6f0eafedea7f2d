"""Incident folders: incident.json and the evidence beside it."""

import fcntl
import re
import shutil
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import count
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from memwatchdog.model.errors import BadInput
from memwatchdog.model.incident import FORMAT, Incident
from memwatchdog.model.lines import too_large
from memwatchdog.model.units import MIB
from memwatchdog.store.files import opened_folder, partial_path, publish, writing

FOLDER = "incidents"
"""In the state folder."""
RECORD = "incident.json"
SMAPS_ONSET = "smaps-onset.txt"
SMAPS_NOW = "smaps-now.txt"
SERIES = "series.csv"
BLAME = "blame.json"
REPORT = "report.html"
MAX_RECORD_BYTES = 16 * MIB


@cache
def _codec() -> TypeAdapter[Incident]:
    return TypeAdapter(Incident)


def create(root: Path, incident: Incident, files: Mapping[str, Iterable[bytes]]) -> Path:
    """Make a folder under `root` that appears whole or not at all, and return it."""
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    when = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(incident.at))
    stem = f"{when}-{re.sub(r'[^A-Za-z0-9_.-]', '_', incident.target)[:64]}-{incident.pid}"
    names = (stem if n == 1 else f"{stem}-{n}" for n in count(1))
    folder = next(root / name for name in names if not (root / name).exists())
    partial = partial_path(folder)
    partial.mkdir(mode=0o700, exist_ok=True)
    try:
        for name, chunks in files.items():
            with writing(partial / name) as file:
                file.writelines(chunks)
        _write(partial, incident)
        publish(partial, folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return folder


def load(folder: Path) -> Incident:
    path = folder / RECORD
    try:
        if path.stat().st_size > MAX_RECORD_BYTES:
            raise too_large(str(path), MAX_RECORD_BYTES)
        raw = path.read_bytes()
    except OSError as error:
        raise BadInput(
            f"Cannot read {path}: {error.strerror}", "Give a folder under STATE_DIR/incidents"
        ) from None
    version = re.search(rb'"format"\s*:\s*(\d{1,9})', raw)
    if version and int(version[1]) > FORMAT:
        raise BadInput(f"{path} has format {int(version[1])}", "Open it with a newer memwatchdog")
    try:
        return _codec().validate_json(raw.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the file"
        raise BadInput(
            f"{path} is damaged ({where}: {first['msg']})", "Copy the incident folder again"
        ) from None


def update(folder: Path, change: Callable[[Incident], Incident]) -> Incident:
    """Rewrite incident.json under a lock: the daemon and a capture child both add to it."""
    with opened_folder(folder) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        incident = change(load(folder))
        _write(folder, incident)
    return incident


def _write(folder: Path, incident: Incident) -> None:
    with writing(folder / RECORD) as file:
        file.write(_codec().dump_json(incident, indent=2) + b"\n")
