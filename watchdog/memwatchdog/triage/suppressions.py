"""Writes suppression files for LeakSanitizer and Valgrind, from a log of either."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from memwatchdog.model.text import printable
from memwatchdog.triage.owners import bare_name
from memwatchdog.triage.records import LogFrame, Tool, total
from memwatchdog.triage.tally import LeakSite, Reachability

Rule = tuple[str, ...]
"""Patterns that must each match a frame of the stack, innermost first."""

_VALGRIND_KINDS = {
    Reachability.LOST: "definite,indirect,possible",  # A stale pointer can change which.
    Reachability.POSSIBLE: "possible",
    Reachability.REACHABLE: "reachable",
}
_NOT_SPELT = ("std", "operator", "lambda")


class Suppressions(NamedTuple):
    text: str
    rules: int
    left_out: int
    """Chosen stacks that no rule can match without hiding others."""


def suppressions(
    sites: Sequence[LeakSite], tool: Tool, chosen: Callable[[LeakSite], bool]
) -> Suppressions:
    """No rule is written that would also hide a lost stack that was not chosen."""
    spared: dict[str, set[int]] = defaultdict(set)
    groups: dict[tuple[Rule, Reachability], list[LeakSite]] = defaultdict(list)
    for index, site in enumerate(sites):
        if chosen(site):
            if tool is Tool.VALGRIND or site.state is Reachability.LOST:
                groups[_rule(site, tool), site.state].append(site)
        elif site.state is Reachability.LOST:
            for pattern in _patterns(site.frames, site, tool):
                spared[pattern].add(index)
    use = "LSAN_OPTIONS=suppressions" if tool is Tool.LSAN else "valgrind --suppressions"
    parts, left_out = [f"# Written by memwatchdog triage. Use: {use}=FILE\n"], 0
    for (rule, state), group in groups.items():
        if not rule or (state is Reachability.LOST and _hides_any(rule, spared)):
            left_out += len(group)
        else:
            parts.append(_format(rule, group, tool, len(parts)))
    return Suppressions("\n".join(parts), len(parts) - 1, left_out)


def _hides_any(rule: Rule, spared: dict[str, set[int]]) -> bool:
    fewest, *others = sorted((spared[pattern] for pattern in rule), key=len)
    return any(all(index in other for other in others) for index in fewest)


def _rule(site: LeakSite, tool: Tool) -> Rule:
    blamed, entry, once = site.owner.blamed, site.owner.entry, site.owner.once
    if blamed is None:
        return ()
    if tool is Tool.LSAN:
        # A rule is one pattern. Without frame pointers its stacks end early, so an outer frame
        # is of use only if LeakSanitizer itself has shown it.
        unnamed = not blamed.function and entry and site.tool is Tool.LSAN
        return tuple(_patterns([entry if unnamed and entry else blamed], site, tool)[:1])
    wanted = [blamed, entry, once if site.tool is tool else None]
    holders = {frame.address: frame for frame in site.frames}  # Inlined code has no symbol.
    frames = [holders[frame.address] for frame in site.frames if frame in wanted]
    return tuple(dict.fromkeys(p for frame in frames for p in _patterns([frame], site, tool)[:1]))


def _patterns(frames: Iterable[LogFrame], site: LeakSite, tool: Tool) -> list[str]:
    """Return what matches each frame, the narrowest first."""
    name_function = _lsan_function if tool is Tool.LSAN else _valgrind_function
    patterns = []
    for frame in frames:
        if frame.function and frame.function != "(below main)":
            patterns.append(name_function(frame, site.tool is tool))
        if frame.library:
            stem, shared, _ = frame.library.partition(".so")  # One follows symbolic links.
            if tool is Tool.LSAN:
                patterns.append(f"/{stem}.so" if shared else f"/{stem}$")
            else:
                patterns.append(f"obj:*/{stem}.so*" if shared else f"obj:*/{stem}")
    return patterns


def _lsan_function(frame: LogFrame, own_log: bool) -> str:
    function = frame.function or ""
    if own_log:
        return f"^{function}$"
    name = bare_name(function)
    if "(" in function:  # The tools spell templates and lambdas differently.
        return "*".join(name.removesuffix("::{lambda}").split("::")) + "*("
    original, is_clone, _ = name.partition(".")
    return f"^{original}" if is_clone else f"^{name}$"


def _valgrind_function(frame: LogFrame, own_log: bool) -> str:
    """Valgrind matches C++ names as they are mangled, which the log does not give."""
    function = frame.function or ""
    name = bare_name(function)
    if "(" not in function:  # Debug information gives "f" for a symbol such as "f.part.0".
        exact = name == function and (own_log or not frame.file)
        return f"fun:{name}" if exact else f"fun:{name}*"
    parts = dict.fromkeys(re.findall(r"\w+", name))  # A constructor's name is not spelt twice.
    spelt = [f"{len(part)}{part}*" for part in parts if part not in _NOT_SPELT]
    return f"fun:_Z*{''.join(spelt)}"


def _format(rule: Rule, group: list[LeakSite], tool: Tool, number: int) -> str:
    first, amount = group[0], total(site.amount for site in group)
    note = f"# {first.owner.library}: {amount.bytes:,} bytes in {amount.blocks:,} blocks"
    if all(site.owner.once for site in group):
        note += ", one-time"
    if tool is Tool.LSAN:
        lines = [note, f"leak:{rule[0]}"]
    else:
        body = [f"memwatchdog-{number}", "Memcheck:Leak"]
        body.append(f"match-leak-kinds: {_VALGRIND_KINDS[first.state]}")
        body += [line for pattern in rule for line in ("...", pattern)]
        lines = [note, "{", *(f"   {line}" for line in body), "}"]
    return "".join(f"{printable(line)}\n" for line in lines)
