"""Decides what a soak test comes to."""

from typing import Literal, NamedTuple

from memwatchdog.model.phrases import headline
from memwatchdog.model.status import ServiceStatus
from memwatchdog.model.units import format_duration
from memwatchdog.model.verdict import Trend, Verdict

MIN_RUN_S = 8.0
"""In less time, a program's start-up cannot be told from a leak."""


class Outcome(NamedTuple):
    result: Literal["passed", "leaked", "error"]
    message: str

    @property
    def exit_status(self) -> int:
        return {"passed": 0, "leaked": 1, "error": 3}[self.result]


def judge_run(
    service: ServiceStatus | None, seconds: float, *, failure: str | None, cut_short: str | None
) -> Outcome:
    """`failure` is how the command failed; `cut_short`, why the run ended before its time."""
    length = format_duration(seconds)
    if failure:
        return Outcome("error", f"The command failed after {length} ({failure}). Mend that first.")
    trend = service.summed_trend if service else None
    if not service or not trend or trend.verdict is Verdict.LEARNING:
        return Outcome(
            "error",
            f"A run of {length} is too short for a verdict. Let it run for at least "
            f"{format_duration(MIN_RUN_S)}, and longer than detect.min_duration if that is set.",
        )
    finding = _finding(service, trend)
    if trend.verdict is Verdict.LEAKING:
        return Outcome("leaked", f"{finding}.")
    if cut_short:
        return Outcome("error", f"{cut_short} after {length}. Run it again to its end.")
    if trend.verdict is Verdict.GROWING:
        return Outcome("passed", f"No sustained leak in {length}, but {finding}. Try a longer run.")
    return Outcome("passed", f"No leak in {length}.")


def _finding(service: ServiceStatus, trend: Trend) -> str:
    witness = service.witness
    growth = witness.growth if witness and witness.growing_region else None
    if witness and witness.assessment.verdict is trend.verdict and len(service.pids) == 1:
        return f"{witness.name} (pid {witness.pid}) is {headline(trend, growth, None)}"
    return f"{service.name} is {headline(trend, growth, None)}: {trend.reason}"
