"""Claims the state folder for one daemon."""

import errno
import fcntl
import os
from pathlib import Path

from memwatchdog.daemon.log import log
from memwatchdog.model.errors import BadInput
from memwatchdog.store import incidents
from memwatchdog.store.files import can_write_in


class StateDir:
    """The lock is on the folder itself, so it needs no disk space and dies with its holder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.incidents = path / incidents.FOLDER
        self._lock: int | None = None
        try:
            self.claim()
        except OSError as error:
            if error.errno not in (errno.EROFS, errno.ENOSPC, errno.EDQUOT):
                raise BadInput(
                    f"state_dir: cannot use {path} ({error.strerror})",
                    "Give --state-dir a folder that this user may write to",
                ) from None
            log.warning("state folder unavailable", path=str(path), error=error.strerror)
        if os.path.isdir(self.incidents) and not can_write_in(self.incidents):
            log.error(
                "incidents cannot be written",
                path=str(self.incidents),
                effect="alerts go out, but no evidence is taken",
                remedy="let this user write there; in a pod, set fsGroup",
            )

    def claim(self) -> None:
        """Raise OSError while the disk does not allow it; call again to try again."""
        if self._lock is not None:
            if os.fstat(self._lock).st_nlink:
                return
            os.close(self._lock)  # Someone has removed the folder.
            self._lock = None
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        read_only = os.statvfs(self.path).f_flag & os.ST_RDONLY
        if not read_only and not can_write_in(self.path):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise BadInput(
                f"state_dir: {self.path} is held by another memwatchdog",
                "Stop that one, or choose another folder with --state-dir",
            ) from None
        self._lock = descriptor
