"""Keeps the incident folders within their quota, and clears away what a crash left."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memwatchdog.model.units import MIB
from memwatchdog.store.files import PARTIAL_SUFFIX, opened_folder

MAX_INCIDENTS = 200
SPARE_BYTES = 32 * MIB
"""Left free on the disk, which the watched process probably needs too."""
LARGE_BYTES = MIB
"""Files from this size up are dumps, in the main. They go before any incident's record does."""
_KEPT_LONGEST = ("incident.json", "report.html")


class _Item(NamedTuple):
    path: Path
    size_bytes: int


def make_room(
    incidents_root: Path, max_disk_bytes: int, needed_bytes: int = 0, keep: Path | None = None
) -> bool:
    """Delete old evidence until `needed_bytes` more fit the quota and the disk; say if they do.

    Large files go first, from the oldest incident on; then whole incidents, oldest first. `keep`
    is never touched, and nothing is deleted for a capture that would not fit even so.
    """
    folders = [folder for folder in _folders(incidents_root) if not _same(folder, keep)]
    surplus = max(len(folders) + (keep is not None) - MAX_INCIDENTS, 0)
    for folder in folders[:surplus]:
        _remove(folder)
    shortfall = used_bytes(incidents_root) + needed_bytes - max_disk_bytes
    if needed_bytes:
        shortfall = max(shortfall, needed_bytes - free_bytes(incidents_root))
    if shortfall <= 0:
        return True
    items = _in_order_of_deletion(folders[surplus:])
    if needed_bytes and sum(item.size_bytes for item in items) < shortfall:
        return False
    for item in items:
        if shortfall > 0 and _remove(item.path):
            shortfall -= item.size_bytes
    return shortfall <= 0


def used_bytes(path: Path) -> int:
    """Return what the files under `path` take on disk. A core's holes take nothing."""
    return sum(item.size_bytes for item in _files(path))


def free_bytes(path: Path) -> int:
    """Return what may still be written at `path`, which need not exist yet."""
    existing = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    return max(shutil.disk_usage(existing).free - SPARE_BYTES, 0)


def clean_partials(incidents_root: Path) -> None:
    """Delete unfinished files and folders. Call it while no capture is running."""
    for folder in (incidents_root, *_folders(incidents_root)):
        remove_abandoned(folder, f".*{PARTIAL_SUFFIX}")


def remove_abandoned(folder: Path, pattern: str) -> None:
    """Delete what matches, except a folder that a running dump holds locked."""
    for path in folder.glob(pattern):
        with suppress(OSError):
            if path.is_symlink() or not path.is_dir():
                path.unlink()
                continue
            with opened_folder(path) as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove(path)


def _folders(root: Path) -> list[Path]:
    """Oldest first: a name starts with its time. What else a user keeps here is left alone."""
    records = root.glob("[!.]*/incident.json")
    return sorted(record.parent for record in records if not record.parent.is_symlink())


def _same(folder: Path, other: Path | None) -> bool:
    return other is not None and folder.name == other.name


def _files(folder: Path) -> Iterator[_Item]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                path = Path(parent, name)
                info = path.lstat()
                yield _Item(path, min(info.st_size, info.st_blocks * 512))


def _in_order_of_deletion(folders: list[Path]) -> list[_Item]:
    large: list[_Item] = []
    remainders = []
    for folder in folders:
        rest = 0
        for item in sorted(_files(folder), key=lambda item: -item.size_bytes):
            if item.size_bytes >= LARGE_BYTES and item.path.name not in _KEPT_LONGEST:
                large.append(item)
            else:
                rest += item.size_bytes
        remainders.append(_Item(folder, rest))
    return large + remainders


def _remove(path: Path) -> bool:
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    return not os.path.lexists(path)
