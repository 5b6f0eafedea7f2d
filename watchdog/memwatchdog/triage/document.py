"""A tally as JSON, with the remarks that every view of it makes."""

from typing import Any

from memwatchdog.model.text import printable
from memwatchdog.triage.owners import UNKNOWN
from memwatchdog.triage.records import LogFrame, Tool
from memwatchdog.triage.tally import LeakSite, LeakTotals, Library, Reachability


def remarks(tally: LeakTotals) -> list[str]:
    notes = []
    if tally.unrecorded_bytes:
        why = (
            "compute-sanitizer ran without --print-limit 0"
            if tally.tools == [Tool.CUDA]
            else "Valgrind ran without --leak-check=full"
        )
        notes.append(
            f"{tally.unrecorded_bytes:,} of the lost bytes are in a summary but in no record, so "
            f"they have no library. The log was cut, or {why}."
        )
    if tally.without_summary:
        notes.append("A report has no summary, so its totals are the sums of its records.")
    if tally.restated_reports:
        notes.append(
            "A process's later report states its earlier leaks again, so only its last counts. "
            f"Reports left out: {tally.restated_reports:,}."
        )
    if tally.mixed_reports:
        notes.append(
            f"The lines of {tally.mixed_reports:,} reports are mixed. The total is right, but a "
            "size may stand beside the wrong stack. LSAN_OPTIONS=log_path=FILE keeps them apart."
        )
    unplaced = {
        s.tool for s in tally.sites if s.owner.library == UNKNOWN and s.state is Reachability.LOST
    }
    if Tool.CUDA in unplaced:
        notes.append(f"{UNKNOWN} has no stack, as when a kernel allocated it on the device heap.")
    if unplaced - {Tool.CUDA}:
        notes.append(
            f"{UNKNOWN} is code that the tool could not place, often a library that was unloaded. "
            "Skip dlclose, or give Valgrind --keep-debuginfo=yes."
        )
    if tally.baseline and tally.baseline.tools != tally.tools:
        notes.append("The baseline is from another tool, so few of its stacks can match.")
    if tally.baseline and tally.baseline.unrecorded_bytes:
        notes.append("The baseline lacks records, so a stack that looks new may not be.")
    return notes


def to_json(tally: LeakTotals, max_stacks: int) -> dict[str, Any]:
    lost, totals = tally.totals[Reachability.LOST], tally.totals
    document = {
        "tools": [tool.value for tool in tally.tools],
        "reports": tally.reports,
        "leaked_bytes": lost.bytes,
        "leaked_blocks": lost.blocks,
        "gpu_bytes": tally.gpu_bytes,
        "unrecorded_bytes": tally.unrecorded_bytes,
        "one_time_bytes": sum(one.one_time_bytes for one in tally.libraries(Reachability.LOST)),
    }
    for state in (Reachability.POSSIBLE, Reachability.REACHABLE, Reachability.SUPPRESSED):
        document[f"{state.value}_bytes"], document[f"{state.value}_blocks"] = totals[state]
    if tally.baseline:
        document["baseline_leaked_bytes"] = tally.baseline.totals[Reachability.LOST].bytes
        document["growth_bytes"] = tally.growth_bytes
    for key, states in (
        ("libraries", {"leaked": Reachability.LOST}),
        ("not_lost", {"possibly_lost": Reachability.POSSIBLE, "reachable": Reachability.REACHABLE}),
    ):
        libraries = tally.libraries(*states.values())
        document[key] = [_library(one, states, max_stacks) for one in libraries]
    return document


def _library(library: Library, states: dict[str, Reachability], max_stacks: int) -> dict[str, Any]:
    document: dict[str, Any] = {"library": printable(library.name)}
    for name, state in states.items():
        document[f"{name}_bytes"], document[f"{name}_blocks"] = library.amount(state)
    if library.sites[0].baseline is not None:
        document["growth_bytes"] = library.growth_bytes
    return document | {
        "one_time_bytes": library.one_time_bytes,
        "functions": list(map(printable, library.entry_points)),
        "stack_count": len(library.sites),
        "stacks": [_stack(site) for site in library.sites[:max_stacks]],
    }


def _stack(site: LeakSite) -> dict[str, Any]:
    document = {
        "state": site.state.value,
        "memory": "gpu" if site.is_gpu_memory else "host",
        "bytes": site.amount.bytes,
        "blocks": site.amount.blocks,
        "function": site.owner.function and printable(site.owner.function),
        "one_time": site.owner.once is not None,
    }
    if site.baseline is not None:
        document |= {"baseline_bytes": site.baseline.bytes, "trend": site.trend}
    return document | {"frames": list(map(_frame, site.frames))}


def _frame(frame: LogFrame) -> dict[str, Any]:
    fields = frame._asdict().items()
    return {key: printable(value) if isinstance(value, str) else value for key, value in fields}
