"""What blame found, in the terminal."""

import textwrap
from collections import defaultdict

from rich.console import Console

from memwatchdog.model.blame import Blame, Culprit, Finding, Method
from memwatchdog.model.units import format_duration

_STACKS = 4
_DEPTH = 8
_STYLES = {
    Finding.FRAGMENTATION: "bold yellow",
    Finding.INCONCLUSIVE: "bold yellow",
    Finding.NONE: "bold green",
}
_METHODS = {
    Method.BREAKPOINTS: "hardware breakpoints",
    Method.UPROBES: "uprobes",
    Method.CENSUS: "heap census alone",
}


def show_blame(console: Console, blame: Blame) -> None:
    if not blame.culprits:
        console.print(blame.summary, style=_STYLES.get(blame.finding))
    for culprit in blame.culprits:
        _show_culprit(console, culprit)
    console.print()
    for line in filter(None, (*blame.notes, blame.remedy)):
        console.print(line)
    sampled = f", {blame.sampled_allocations:,} allocations sampled"
    console.print(
        f"Method: {_METHODS[blame.method]}, {format_duration(blame.duration_seconds)}"
        f"{sampled * bool(blame.sampled_allocations)}. {blame.better_method or ''}".rstrip(),
        style="dim",
    )


def _show_culprit(console: Console, culprit: Culprit) -> None:
    def indented(text: str, style: str = "") -> None:
        lines = textwrap.wrap(text, console.width, initial_indent="  ", subsequent_indent=" " * 8)
        console.print("\n".join(lines), style=style, soft_wrap=True)

    console.print(culprit.summary, style="bold red")
    shares: defaultdict[str, float] = defaultdict(float)  # Calls in one function read alike.
    for stack in culprit.stacks:
        shares[stack.describe(_DEPTH)] += stack.bytes_per_second / culprit.bytes_per_second
    worst = sorted(shares, key=lambda text: -shares[text])[:_STACKS]
    shown = [text for text in worst if shares[text] >= shares[worst[0]] / 50]
    for text in shown:
        indented(f"{shares[text]:4.0%}  {text}" if len(shares) > 1 else text)
    if (more := len(shares) - len(shown)) > 0:
        indented(f"and {more} more; --json and --folded have them all", "dim")
    if culprit.build_id:
        indented(f"build id {culprit.build_id}", "dim")
