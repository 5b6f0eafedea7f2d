"""Decides whether to capture, and what a run of restarts means. Acting is for others."""

from collections.abc import Iterable
from typing import Literal

from memwatchdog.model.rules import CapturePolicy, Target

Decision = Literal["capture", "not_asked", "cooling_down"]


def decide(target: Target, since_capture_s: float, policy: CapturePolicy) -> Decision:
    """Pass `math.inf` before the first capture. A failed attempt starts the cooldown too."""
    if not target.capture:
        return "not_asked"
    return "cooling_down" if since_capture_s < policy.cooldown_s else "capture"


class Streaks:
    """For each target, how many of its last lives in a row leaked before they ended.

    A life too short for a verdict says nothing either way, so a service's passing helpers and
    its failed starts do not hide the pattern.
    """

    _MAX_TARGETS = 1000

    def __init__(self, lives: Iterable[tuple[str, bool | None]] = ()) -> None:
        self.counts: dict[str, int] = {}
        for target, leaked in lives:
            self.add(target, leaked)

    def add(self, target: str, leaked: bool | None) -> int:
        if leaked is None:
            return 0
        earlier = self.counts.pop(target, 0)
        count = earlier + 1 if leaked else 0
        if count:
            self.counts[target] = count
        if len(self.counts) > self._MAX_TARGETS:
            del self.counts[next(iter(self.counts))]
        return count
