"""Turns what blame measured into a finding, in words."""

from collections.abc import Iterator

from memwatchdog.evidence.trace.growth import Growth
from memwatchdog.model.blame import Blame, Culprit, Finding, Method
from memwatchdog.model.census import FRAGMENTATION_REMEDY, CensusGrowth
from memwatchdog.model.units import format_duration, format_rate

NO_ALLOCATOR = (
    "No malloc was found to trace: the program is static and stripped, is not 64-bit, or manages "
    "its own memory. Tracing needs a dynamic C library, or the program's symbol table."
)
NO_SLOTS = "A debugger or another blame held the breakpoints. Run this again once it has ended."
TOO_BUSY = "The program allocates, or starts threads, too fast for uprobes."

_MAX_CULPRITS = 10
_MIN_SHARE = 0.02
_MIN_EXPLAINED = 0.2


def conclude(
    pid: int,
    method: Method,
    growth: Growth,
    culprits: list[Culprit],
    grown: CensusGrowth | None = None,
) -> Blame:
    rate = growth.overall()
    notes = tuple(filter(None, [growth.trouble]))

    def found(finding: Finding, summary: str, remedy: str | None, *more: str) -> Blame:
        blamed = [one for one in culprits if one.share >= _MIN_SHARE and finding is Finding.LEAK]
        return Blame(
            pid,
            method,
            finding,
            summary,
            tuple(blamed[:_MAX_CULPRITS]),
            remedy,
            notes=(*more, *notes),
            growth_bytes_per_second=rate,
        )

    if heap := growth.fragmentation(sum(culprit.bytes_per_second for culprit in culprits)):
        rate = heap.bytes_per_second
        summary = f"Fragmentation: the heap grows {format_rate(rate)}, but the bytes in use do not"
        return found(Finding.FRAGMENTATION, summary, f"{FRAGMENTATION_REMEDY}.")
    if culprits and culprits[0].share >= _MIN_EXPLAINED:
        rate = rate or sum(culprit.bytes_per_second for culprit in culprits)
        return found(Finding.LEAK, culprits[0].summary, _remedy(culprits[0]))
    resident, classes = growth.resident(), growth.growing_classes()
    if not resident.seconds:
        return found(Finding.INCONCLUSIVE, "Too short a time to tell", "Give a longer --duration.")
    maps, swells = (
        each.is_clear and each.grown_bytes > growth.creep_bytes
        for each in (growth.virtual(), resident)
    )
    allocates = growth.in_use().is_clear or maps or classes
    only_touched = growth.is_mostly_heap and growth.virtual().grown_bytes < resident.grown_bytes / 4
    if allocates or (swells and not only_touched):
        rates = (
            sum(t.bytes_per_second for t in classes.values()),
            growth.virtual().bytes_per_second,
        )
        rate = rate or max(*rates, resident.bytes_per_second)
        summary = f"Memory grows {format_rate(rate)}, but no library was shown to keep it"
        remedy = "Try a longer --duration, or compare two runs of `memwatchdog dump --method heap`."
        return found(Finding.INCONCLUSIVE, summary, remedy, *_clues(growth, grown))
    summary = f"No steady growth of allocated memory in {format_duration(resident.seconds)}"
    touched = [
        "Resident memory rises only because memory that was already allocated is being used."
    ]
    remedy = "If it leaks rarely or only under load, run this again then, with a longer --duration."
    return found(Finding.NONE, summary, remedy, *touched * swells)


def _remedy(culprit: Culprit) -> str:
    source = culprit.function or culprit.library
    if culprit.unreachable is False:
        return (
            f"Something still points to what {source} allocates: look for a growing list or cache."
        )
    return f"Check that what {source} allocates is released, by the library or by its caller."


def _clues(growth: Growth, grown: CensusGrowth | None) -> Iterator[str]:
    classes = list(growth.growing_classes().items())[:3]
    if sizes := [f"{size:,} B ({format_rate(t.bytes_per_second)})" for size, t in classes]:
        yield f"Chunk sizes that grow: {', '.join(sizes)}."
    if grown and grown.classes:
        yield f"C++ classes that grow: {', '.join(list(grown.classes)[:3])}."
    if grown and (grown.unreachable_bytes or 0) > grown.in_use_bytes / 4 > 0:
        yield "Nothing points to the new blocks: they are lost."
    if growth.follows_heap and not growth.in_use().rising and not sizes:
        yield "The growth is outside glibc's heap: another allocator, a managed heap, or mappings."


def census_culprits(growth: Growth, grown: CensusGrowth | None) -> list[Culprit]:
    """Name only a library that most of the new blocks point into."""
    total = growth.in_use()
    if not grown or not total.is_clear:
        return []
    whole = max(grown.in_use_bytes, total.bytes_per_second * grown.seconds)
    return [
        Culprit(
            library,
            share * total.bytes_per_second,
            share,
            unreachable=None if lost is None else lost >= size / 4,
        )
        for library, (_, size, lost) in list(grown.libraries.items())[:1]
        if (share := min(size / whole, 1.0)) > 0.5
    ]
