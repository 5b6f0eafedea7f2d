"""What the attendant asks of a JVM."""

import os
import secrets
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from memwatchdog.evidence.runtimes.attendant import ANSWER_S, AttachAnswer, Visit
from memwatchdog.evidence.runtimes.java import recording
from memwatchdog.evidence.runtimes.java.channel import AttachChannel
from memwatchdog.evidence.runtimes.java.objects import growing_objects, parse_histogram
from memwatchdog.model.errors import CannotDo
from memwatchdog.model.text import printable
from memwatchdog.model.units import GIB, MIB, format_size
from memwatchdog.probe.hsperfdata import JavaHeap, java_heap

_RECORDER_BYTES = 96 * MIB
"""The recorder's buffers, and what compiling its classes takes."""
_SEARCH_SHARE = 0.05
"""Of the heap in use, for the recorder's search for paths to roots."""
_RECORDER_HEAP_BYTES = 16 * MIB
_MAX_HEAP_BYTES = 4 * GIB
"""A full collection of more would pause the JVM for many seconds."""
_MAX_MAP_BYTES = 64 * MIB
_OLD_OBJECTS = "jdk.OldObjectSample"
_ONLY_OLD_OBJECTS = f"settings=none +{_OLD_OBJECTS}#enabled=true +{_OLD_OBJECTS}#stackTrace=true"
_SETTLING_S = 1.0


def survey_heap(visit: Visit) -> AttachAnswer:
    visit.require_room(_RECORDER_BYTES)
    channel = AttachChannel(visit)
    if heap := java_heap(channel.counters):
        _require_fit(visit, heap)
    channel.open()
    notes, events = [], []
    with _recording(channel, visit.orders.seconds) as name:
        visit.wait(_SETTLING_S)
        histograms = [
            (when, parse_histogram(channel.command("GC.class_histogram")))
            for when in visit.readings()
        ]
        if growing_objects(histograms, ()):
            try:
                events = _old_objects(channel, name)
            except (CannotDo, OSError, ValueError):
                notes.append(
                    "The holder and the line are missing, because the JVM's flight recorder gave "
                    "no samples. It needs the module jdk.jfr, and a /tmp that it can write to."
                )
    objects = growing_objects(histograms, events)
    if objects and not notes and not any(one.frames for one in objects):
        notes.append("The recorder sampled too few of them for a line. Give a longer --duration.")
    if len(histograms) == 2 and not any(one.frames for one in objects):
        objects = []  # Two counts alone cannot tell a leak from a batch.
        notes = ["The heap was counted only twice, to pause it less. Give a longer --duration."]
    return visit.findings(objects, notes)


def _require_fit(visit: Visit, heap: JavaHeap) -> None:
    used = heap.old_bytes + heap.survivor_bytes
    if used > _MAX_HEAP_BYTES:
        raise CannotDo(
            f"Counting {format_size(used)} of objects would pause the JVM for seconds",
            f"If it can bear that, run `jcmd {visit.pid} GC.class_histogram` twice and compare",
        )
    if heap.max_bytes - used < _RECORDER_HEAP_BYTES:
        raise CannotDo(
            "The Java heap is so full that the recorder could exhaust it",
            "Attach sooner after its next start, or raise -Xmx",
        )
    visit.require_room(_RECORDER_BYTES + round(_SEARCH_SHARE * used))


@contextmanager
def _recording(channel: AttachChannel, seconds: float) -> Iterator[str]:
    """Its duration makes the JVM end it by itself, should the attendant be killed too."""
    name = f"memwatchdog-{secrets.token_hex(6)}"
    start = f"JFR.start name={name} duration={round(seconds + 2 * ANSWER_S)}s filename=/dev/null"
    try:
        for settings in (_ONLY_OLD_OBJECTS, "settings=profile"):  # The first needs JDK 17.
            with suppress(CannotDo):
                if "Started recording" in channel.command(f"{start} {settings}"):
                    break
        yield name
    finally:
        with suppress(CannotDo, OSError):
            channel.command(f"JFR.stop name={name}")


def _old_objects(channel: AttachChannel, name: str) -> list[recording.JfrRecord]:
    file = f"{name}.jfr"
    try:
        channel.command(f"JFR.dump name={name} filename=/tmp/{file} path-to-gc-roots=true")
        data = channel.read(file, recording.MAX_BYTES)
    finally:
        channel.remove(file)
    return recording.read_events(data, _OLD_OBJECTS)


def name_code(visit: Visit) -> AttachAnswer:
    """The JVM lists its compiled methods in the file that perf reads. One that was there stays."""
    channel = AttachChannel(visit)
    channel.open()
    file = f"perf-{channel.own_pid}.map"
    was_there = os.path.lexists(channel.path(file))
    try:
        channel.command("Compiler.perfmap")
        listing = channel.read(file, _MAX_MAP_BYTES)
    finally:
        if not was_there:
            channel.remove(file)
    return AttachAnswer(names=parse_perf_map(listing, visit.orders.addresses))


def parse_perf_map(listing: bytes, addresses: tuple[int, ...]) -> dict[int, str]:
    """A line reads "0x7f00 0x80 long java.util.zip.Deflater.init(int)"."""
    names, ordered = {}, sorted(addresses)
    for line in listing.splitlines():
        with suppress(ValueError):
            start, size, name = line.split(maxsplit=2)
            low = bisect_right(ordered, int(start, 16))
            for address in ordered[low : bisect_right(ordered, int(start, 16) + int(size, 16))]:
                method = name.partition(b"(")[0].rpartition(b" ")[2] if b"(" in name else name
                names[address] = printable(method[:300])
    return names
