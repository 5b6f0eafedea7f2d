"""A daemon's /status as a table. It may come from another machine, so no text in it is trusted."""

from collections.abc import Iterator
from typing import Any

from memwatchdog.model.sample import Signal
from memwatchdog.model.text import printable
from memwatchdog.model.units import format_duration, format_rate, format_size
from memwatchdog.model.verdict import Verdict
from memwatchdog.report.terminal import console, table, verdict_text

_Document = dict[str, Any]


def show_status(status: _Document) -> None:
    out = console()
    processes = sorted(status["processes"], key=_urgency)
    rows = table("Target", ">PID", "Verdict", ">Resident", ">Growth", "Region", ">Limit in")
    for process in processes:
        forecast, rss = process["forecast"], process["rss_bytes"]
        rows.add_row(
            _title(process),
            f"{process['pid']:d}",
            verdict_text(Verdict(process["verdict"])),
            "" if rss is None else format_size(rss),
            _rate(process),
            printable(process["growing_region"] or ""),
            format_duration(forecast["seconds"]) if forecast else "",
        )
    out.print(rows if processes else "No process is being watched.")
    for process in processes:
        if process["verdict"] == Verdict.LEAKING or process["near_limit"]:
            out.print(f"\n{_title(process)} ({process['pid']:d})", style="bold")
            for line in _details(process):
                out.print(f"  {printable(line)}", soft_wrap=True)
    for index, problem in enumerate(p for target in status["targets"] for p in _problems(target)):
        out.print("\n" * (not index) + printable(problem), style="yellow")


def _urgency(process: _Document) -> tuple[int, float, int]:
    forecast = process["forecast"]
    return (
        -list(Verdict).index(Verdict(process["verdict"])),
        forecast["seconds"] if forecast else float("inf"),
        -(process["rss_bytes"] or 0),
    )


def _title(process: _Document) -> str:
    target, name = process["target"], process["name"]
    if "pod" in process:
        name = f"{process['namespace']}/{process['pod']}"
    return printable(target if name == target else f"{target}: {name}")


def _rate(process: _Document) -> str:
    if process["verdict"] not in (Verdict.GROWING, Verdict.LEAKING):
        return ""
    signal = Signal(process["signal"])
    slope = process["signals"][signal.value]["slope_per_second"]
    kind = f" ({signal.value})" if signal.in_bytes and signal is not Signal.MEMORY else ""
    return signal.format_rate(slope) + kind if slope else ""


def _details(process: _Document) -> Iterator[str]:
    yield process["reason"]
    if growth := process["growth"]:
        yield f"where: {growth['summary']}"
    if forecast := process["forecast"]:
        ceiling = Signal(forecast["signal"]).format_amount(forecast["capacity"])
        yield f"limit: {ceiling} ({forecast['limit']}) in {format_duration(forecast['seconds'])}"
    for blamed in process["blamed"]:
        rate = format_rate(blamed["bytes_per_second"])
        via = f", through {blamed['function']}" if blamed["function"] else ""
        yield f"blame: {blamed['library']}{via} ({rate} allocated)"
    if process["incident"]:
        yield f"evidence: {process['incident']}"


def _problems(target: _Document) -> Iterator[str]:
    name = target["target"]
    if not target["processes"] and not target["left_out"]:
        yield f"{name} matches no process."
    if target["unreadable"]:
        yield f"{name}: smaps is denied. Run the daemon as its user, or with CAP_SYS_PTRACE."
    if target["left_out"]:
        yield f"{name}: {target['left_out']} more match than max_processes allows."
    if target["leaking_lives"] > 1:
        yield f"{name} leaked in each of its last {target['leaking_lives']} lives."
