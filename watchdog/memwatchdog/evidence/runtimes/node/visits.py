"""What the attendant asks of Node.

It never takes a heap snapshot, which freezes the process and can take ten times its memory.
"""

from dataclasses import replace

from memwatchdog.evidence.runtimes.attendant import AttachAnswer, Visit
from memwatchdog.evidence.runtimes.node import objects
from memwatchdog.evidence.runtimes.node.inspector import talking
from memwatchdog.evidence.runtimes.node.port import InspectorPort
from memwatchdog.model.errors import CannotDo
from memwatchdog.model.text import printable
from memwatchdog.model.units import GIB, MIB, format_size

_INSPECTOR_BYTES = 32 * MIB
_MAX_HEAP_BYTES = 2 * GIB
"""A full collection of more would pause it for seconds."""
_USAGE = "(({heapUsed, arrayBuffers}) => [heapUsed, arrayBuffers])(process.memoryUsage())"
_FUNCTIONS_ONLY = (
    "V8 records the line at which the allocating function starts. One that it has inlined counts "
    "as its caller."
)


def sample_heap(visit: Visit) -> AttachAnswer:
    visit.require_room(_INSPECTOR_BYTES)
    with InspectorPort(visit).session() as inspector, talking():
        visit.wait(0)
        version = printable(str(inspector.evaluate("process.versions.node"))[:40])
        if (used := float(inspector.evaluate(_USAGE)[0])) > _MAX_HEAP_BYTES:
            raise CannotDo(
                f"Collecting a heap of {format_size(used)} would pause it for seconds",
                "Attach sooner after its next start",
            )
        inspector.call("HeapProfiler.startSampling", samplingInterval=objects.SAMPLING_BYTES)
        readings = []
        for when in visit.readings():  # Asking for the profile collects the garbage first.
            profile = inspector.call("HeapProfiler.getSamplingProfile")["profile"]
            heap_bytes, buffer_bytes = map(float, inspector.evaluate(_USAGE))
            sampled = objects.parse_profile(profile["head"])
            readings.append(objects.HeapReading(when, heap_bytes, buffer_bytes, sampled))
        inspector.call("HeapProfiler.disable")
    found = objects.growing_objects(readings)
    notes = [_FUNCTIONS_ONLY] * any(one.source for one in found)
    return replace(visit.findings(found, notes), version=version)
