"""Adds to a finding what each call of the blamed function keeps."""

import time
from contextlib import suppress
from dataclasses import replace

from memwatchdog.evidence.trace.counting import CallCounter
from memwatchdog.evidence.trace.inference.calls import KeepingSite, PerCall
from memwatchdog.model.blame import Blame, Culprit
from memwatchdog.model.errors import ProcessGone
from memwatchdog.model.frames import without_parameters

_LONGEST_S = 6.5
"""Enough for six calls at one a second."""
_OVERTIME_S = 2.0
"""Past the run's deadline."""


def with_calls(
    found: Blame, counter: CallCounter, sites: list[KeepingSite], threads: set[int], deadline: float
) -> Blame:
    """`sites` are the first culprit's, and `threads` those on which it was seen to leak."""
    first, *others = found.culprits
    seconds = min(max(deadline - time.monotonic(), 0) + _OVERTIME_S, _LONGEST_S)
    with suppress(ProcessGone):
        if sites and (each := counter.measure(first, sites, threads, seconds)):
            first = replace(
                _at_counted_pace(first, sites, each),
                bytes_per_call=each.bytes,
                calls_per_second=each.calls_per_second,
                calls=each.calls,
            )
            name = without_parameters(first.function)
            summary = f"{first.summary}; each call of {name} keeps {each.bytes:,.0f} bytes"
            return replace(found, summary=summary, culprits=(first, *others))
    return found


def _at_counted_pace(culprit: Culprit, sites: list[KeepingSite], each: PerCall) -> Culprit:
    """Where no measure bore out a rate, counted calls give a better one than fewer blocks do."""
    blocks = sum(stack.blocks for stack in culprit.stacks)
    is_whole = all(stack.function == culprit.function for stack in culprit.stacks)
    if any(site.is_measured for site in sites) or each.calls <= blocks or not is_whole:
        return culprit
    factor = each.bytes * each.calls_per_second / sum(site.bytes_per_second for site in sites)
    allocated, mapped = culprit.allocated_bytes_per_second, culprit.address_space_bytes_per_second
    return replace(
        culprit,
        bytes_per_second=culprit.bytes_per_second * factor,
        stacks=tuple(
            replace(s, bytes_per_second=s.bytes_per_second * factor) for s in culprit.stacks
        ),
        allocated_bytes_per_second=allocated and allocated * factor,
        address_space_bytes_per_second=mapped and mapped * factor,
    )
