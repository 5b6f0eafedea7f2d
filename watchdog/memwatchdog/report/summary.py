"""What `watch` and `check` say about processes, in lines."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from memwatchdog.analysis.gate import Outcome
from memwatchdog.model.phrases import describe_forecast, describe_trend
from memwatchdog.model.status import TargetStatus
from memwatchdog.model.text import printable
from memwatchdog.model.units import format_size
from memwatchdog.model.verdict import Verdict
from memwatchdog.report.terminal import VERDICT_STYLES, console

_MAX_LISTED = 10
_RESULTS = {
    "passed": ("PASS", "bold green"),
    "leaked": ("LEAK", "bold red"),
    "error": ("NO VERDICT", "bold yellow"),
}


def verdict_line(process: TargetStatus) -> Text:
    """Return "server (pid 42)  leaking 41 MiB/h  120 MiB resident"."""
    trend, verdict = process.assessment.worst, process.assessment.verdict
    return Text.assemble(
        (f"{process.name} (pid {process.pid})", "bold"),
        "  ",
        (describe_trend(trend) if trend else verdict.value, VERDICT_STYLES[verdict]),
        f"  {format_size(process.sample.rss_bytes or 0)} resident",
    )


def detail_lines(process: TargetStatus) -> Iterator[str]:
    if trend := process.assessment.worst:
        yield f"why:   {trend.reason}"
    if process.growing_region and process.growth:
        yield f"where: {process.growth.describe()}"
    if forecast := process.soonest:
        yield f"when:  {describe_forecast(forecast)}"


def show_processes(processes: Sequence[TargetStatus], *, stderr: bool = False) -> None:
    """Give them worst first."""
    out = console(stderr=stderr)
    for process in processes[:_MAX_LISTED]:
        out.print(verdict_line(process), soft_wrap=True)
        if process is processes[0] or process.assessment.verdict is Verdict.LEAKING:
            for line in detail_lines(process):
                out.print(f"  {line}", soft_wrap=True)
    if len(processes) > _MAX_LISTED:
        out.print(f"and {len(processes) - _MAX_LISTED} more processes", style="dim")


def show_outcome(outcome: Outcome, processes: Sequence[TargetStatus], *, stderr: bool) -> None:
    judged = [one for one in processes if one.assessment.verdict is not Verdict.LEARNING]
    show_processes(judged, stderr=stderr)
    line = Text.assemble(_RESULTS[outcome.result], f"  {printable(outcome.message)}")
    console(stderr=stderr or outcome.result == "error").print(line, soft_wrap=True)
