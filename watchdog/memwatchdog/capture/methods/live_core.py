"""The method `live-core`: a core whose pause covers only the registers and the stacks.

Everything else is copied afterwards, while the process runs, so it is not from one instant.
"""

from bisect import bisect_right

from memwatchdog.evidence.dump import corefile
from memwatchdog.evidence.dump.elfcore import ThreadState
from memwatchdog.evidence.dump.image import CoreImage
from memwatchdog.evidence.dump.pages import Selection, all_runs, is_dumpable, select_pages
from memwatchdog.evidence.dump.pause import pausing, stop_seconds
from memwatchdog.evidence.dump.thread_lists import owners_data, thread_lists
from memwatchdog.evidence.job import Estimate, Evidence, Job
from memwatchdog.evidence.memory import PAGE_BYTES, Memory
from memwatchdog.evidence.ranges import Range, subtract, total, union
from memwatchdog.model.mapping import Mapping, Region
from memwatchdog.model.regions import place
from memwatchdog.model.units import GIB, KIB, MIB

_CAVEAT = "its heap is not from one instant"
_LABEL = "[live-core: heap not from one instant]"
"""gdb prints the command line as it opens a core, so the warning travels with the file."""
_RED_ZONE_BYTES = 128
"""A function may use this much below the stack pointer."""
_MAX_STACK_BYTES = 8 * MIB
"""The usual size of a whole stack. The innermost frames are those that are kept."""
_MAX_COROUTINE_STACK_BYTES = 256 * KIB
"""For a stack within other memory, whose end nothing marks."""
_COPY_BYTES_PER_SECOND = GIB

check = corefile.check


def estimate(job: Job) -> Estimate:
    selections = select_pages(job.procfs, job.pid)
    placed = place(selection.mapping for selection in selections)
    stacks = sum(
        min(mapping.rss_bytes, _MAX_STACK_BYTES)
        for mapping, region, _ in placed
        if region is Region.STACK
    )
    return corefile.estimate_core(selections, stop_seconds(job) + stacks / _COPY_BYTES_PER_SECOND)


def take(job: Job) -> Evidence:
    evidence = corefile.save_core(job, _fill)
    return evidence._replace(detail=f"{evidence.detail}; {_CAVEAT}")


def _fill(job: Job, image: CoreImage) -> float:
    procfs, pid, room = job.procfs, job.pid, job.room_bytes()
    memory, notes = Memory(pid), corefile.ProcessNotes(job, _LABEL)
    read = memory.read_into
    memory.choose_how_to_read()
    with pausing(job) as pauser:
        finder = _StackFinder(list(procfs.smaps(pid)))
        heads, threads = owners_data(finder.placed), pauser.hold()
        stacks = union([*filter(None, map(finder.stack_of, threads)), *thread_lists(memory, heads)])
        image.reserve([_as_selection(stack) for stack in stacks])
        step = corefile.stepper(job, "Paused: copying the stacks", total(stacks), pauser.check)
        image.copy(stacks, read, step)
        pause_seconds = pauser.release()
    selections = _with_stacks(select_pages(procfs, pid), stacks)
    wanted = all_runs(selections)
    if (needed := total(wanted) + corefile.TABLE_BYTES) > room:
        raise job.no_room(needed)
    image.erase(subtract(stacks, wanted))
    image.reserve(selections)
    rest = subtract(wanted, stacks)
    image.copy(rest, read, corefile.stepper(job, "Copying while it runs", total(rest)))
    notes.finish(image, selections, threads)
    return pause_seconds


class _StackFinder:
    """Works from mappings that were listed before the pause, since listing them is slow."""

    def __init__(self, mappings: list[Mapping]) -> None:
        self.placed = list(place(mappings))
        self._ends = [mapping.end for mapping in mappings]

    def stack_of(self, thread: ThreadState) -> Range | None:
        pointer = thread.stack_pointer
        index = bisect_right(self._ends, pointer)
        if index == len(self._ends):
            return None
        mapping, region, _ = self.placed[index]
        start = max(pointer - _RED_ZONE_BYTES & -PAGE_BYTES, self._ends[index - 1] if index else 0)
        if mapping.start > pointer and mapping.path != "[stack]":  # It was mapped since.
            return start, min(start + _MAX_COROUTINE_STACK_BYTES, mapping.start)
        most = _MAX_STACK_BYTES if region is Region.STACK else _MAX_COROUTINE_STACK_BYTES
        return (start, min(start + most, mapping.end)) if is_dumpable(mapping) else None


def _as_selection(stack: Range) -> Selection:
    return Selection(Mapping(*stack, "rw-p", 0, 0, ""), [stack], True)


def _with_stacks(selections: list[Selection], stacks: list[Range]) -> list[Selection]:
    """Add the stacks as they were in the pause, also those of threads that have since ended."""
    ends, joined = [end for _, end in stacks], []
    for selection in selections:
        mapping, runs = selection.mapping, list(selection.runs)
        index = bisect_right(ends, mapping.start)
        while is_dumpable(mapping) and index < len(stacks) and stacks[index][0] < mapping.end:
            runs.append((max(stacks[index][0], mapping.start), min(ends[index], mapping.end)))
            index += 1
        joined.append(selection._replace(runs=union(runs)))
    unmapped = subtract(stacks, [(one.mapping.start, one.mapping.end) for one in selections])
    return sorted([*joined, *map(_as_selection, unmapped)], key=lambda one: one.mapping.start)
