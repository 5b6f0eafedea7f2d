"""Says once when a target matches nothing, cannot be read, or matches too much."""

from memwatchdog.daemon.log import log
from memwatchdog.watcher.loop import Watcher


class CoverageLog:
    def __init__(self) -> None:
        self._said: set[tuple[str, str]] = set()

    def update(self, watcher: Watcher) -> None:
        said, self._said = self._said, set()

        def is_news(problem: str, target: str) -> bool:
            self._said.add((problem, target))
            return (problem, target) not in said

        for coverage in watcher.status.targets:
            target = coverage.target
            if not coverage.processes and not coverage.left_out and is_news("missing", target):
                denied = watcher.denied
                log.warning(
                    "target matches nothing",
                    target=target,
                    processes_not_readable=denied or None,
                    remedy="check its matchers"
                    + (", or run as its user or with CAP_SYS_PTRACE" if denied else "")
                    + "; it is picked up when it starts",
                )
            if coverage.unreadable and is_news("unreadable", target):
                log.warning(
                    "target cannot be read",
                    target=target,
                    effect="leaks are still detected, but without a region, and captures fail",
                    remedy="run as the process's user, or with CAP_SYS_PTRACE",
                )
            if coverage.left_out and is_news("capped", target):
                log.warning(
                    "too many processes",
                    target=target,
                    max_processes=watcher.rules.max_processes,
                    left_out=coverage.left_out,
                    remedy="the largest are watched; raise max_processes or narrow the matchers",
                )
