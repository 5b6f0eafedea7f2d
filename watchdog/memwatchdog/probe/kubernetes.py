"""Names the pod and container of a process on a node, without asking the API server.

A container's cgroup holds its id, and the kubelet links each container's log as
POD_NAMESPACE_CONTAINER-ID.log. Only those names are read, never the logs.
"""

import os
import re
import time
from collections.abc import Iterable
from pathlib import Path

from memwatchdog.model.status import Labels

_CONTAINER_ID = re.compile(r"[0-9a-f]{64}")
_LOG_LINK = re.compile(r"([a-z0-9.-]+)_([a-z0-9-]+)_([a-z0-9-]+)-([0-9a-f]{64})\.log")
_RELIST_S = 2.0


class ContainerNames:
    def __init__(self, logs_dir: Path) -> None:
        self._logs_dir = logs_dir
        self._known: dict[str, Labels] = {}
        self._listed_at = -_RELIST_S

    def labels(self, cgroup_paths: Iterable[str]) -> Labels:
        """Return nothing for a process outside any container, and for a pod's sandbox."""
        ids = [found for path in cgroup_paths for found in _CONTAINER_ID.findall(path)]
        if not ids:
            return ()
        if ids[-1] not in self._known and time.monotonic() - self._listed_at >= _RELIST_S:
            self._relist()
        return self._known.get(ids[-1], ())

    def _relist(self) -> None:
        self._listed_at = time.monotonic()
        try:
            links = filter(None, map(_LOG_LINK.fullmatch, os.listdir(self._logs_dir)))
        except OSError:
            return
        self._known = {
            link[4]: (("container", link[3]), ("namespace", link[2]), ("pod", link[1]))
            for link in links
        }
