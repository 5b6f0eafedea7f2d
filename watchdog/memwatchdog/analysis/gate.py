"""Decides what a soak test comes to."""

from typing import Literal, NamedTuple

from memwatchdog.model.phrases import headline
from memwatchdog.model.status import TargetStatus
from memwatchdog.model.units import format_duration
from memwatchdog.model.verdict import Verdict

MIN_RUN_S = 8.0
"""In less time, a program's start-up cannot be told from a leak."""


class Outcome(NamedTuple):
    result: Literal["passed", "leaked", "error"]
    message: str

    @property
    def exit_status(self) -> int:
        return {"passed": 0, "leaked": 1, "error": 3}[self.result]


def judge_run(
    worst: TargetStatus | None, seconds: float, *, failure: str | None, cut_short: str | None
) -> Outcome:
    """`failure` is how the command failed; `cut_short`, why the run ended before its time."""
    length = format_duration(seconds)
    if failure:
        return Outcome("error", f"The command failed after {length} ({failure}). Mend that first.")
    trend = worst.assessment.worst if worst else None
    if not worst or not trend or trend.verdict is Verdict.LEARNING:
        return Outcome(
            "error",
            f"A run of {length} is too short for a verdict. Let it run for at least "
            f"{format_duration(MIN_RUN_S)}, and longer than detect.min_duration if that is set.",
        )
    finding = f"{worst.name} (pid {worst.pid}) is {headline(trend, worst.growth, None)}"
    if trend.verdict is Verdict.LEAKING:
        return Outcome("leaked", f"{finding}.")
    if cut_short:
        return Outcome("error", f"{cut_short} after {length}. Run it again to its end.")
    if trend.verdict is Verdict.GROWING:
        return Outcome("passed", f"No sustained leak in {length}, but {finding}. Try a longer run.")
    return Outcome("passed", f"No leak in {length}.")
