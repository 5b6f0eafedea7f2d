"""Says once when a target matches nothing, cannot be read, or matches too much."""

from collections import defaultdict

from memwatchdog.daemon.log import log
from memwatchdog.model.phrases import HIDDEN_LIMIT_EFFECT, HIDDEN_LIMIT_REMEDY, describe_names
from memwatchdog.watcher.loop import Watcher


class CoverageLog:
    def __init__(self) -> None:
        self._said: set[tuple[str, str]] = set()

    def update(self, watcher: Watcher) -> None:
        said, self._said = self._said, set()

        def is_news(problem: str, target: str) -> bool:
            self._said.add((problem, target))
            return (problem, target) not in said

        unreadable: defaultdict[str, list[str]] = defaultdict(list)
        without_limit = []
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
            if coverage.remedy and is_news("unreadable", target):
                unreadable[coverage.remedy].append(target)
            if coverage.limit_hidden and is_news("hidden limit", target):
                without_limit.append(target)
            if coverage.left_out and is_news("capped", target):
                log.warning(
                    "too many processes",
                    target=target,
                    max_processes=watcher.rules.max_processes,
                    left_out=coverage.left_out,
                    remedy="the largest are watched; raise max_processes or narrow the matchers",
                )
        for remedy, targets in unreadable.items():
            log.warning(
                "target cannot be read",
                target=describe_names(targets),
                effect="leaks are still detected, but without a region, and captures fail",
                remedy=remedy,
            )
        if without_limit:
            log.warning(
                "limit cannot be read",
                target=describe_names(without_limit),
                effect=HIDDEN_LIMIT_EFFECT,
                remedy=HIDDEN_LIMIT_REMEDY,
            )
