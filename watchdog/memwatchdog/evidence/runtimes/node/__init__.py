"""Node: with --attach, the functions whose objects pile up, from V8's sampling heap profiler.

signals    whether SIGUSR1 is safe to send
port       opens the inspector, and sees that it closes
inspector  its protocol
visits     what the attendant asks through it
objects    functions and rates, from the profiles
"""

import time
from dataclasses import replace

from memwatchdog.evidence.runtimes import wording
from memwatchdog.evidence.runtimes.base import Inquiry, NativeTracer, Runtime
from memwatchdog.model.blame import Blame
from memwatchdog.model.objects import RuntimeVersion
from memwatchdog.probe.languages import runtime_of

_TRY_ATTACH = (
    "Run this again with --attach, which names the JavaScript function that allocates the growth, "
    "and its line. That opens Node's inspector on the loopback interface while it runs."
)
_REMEDY = (
    "Something still points to what that function allocates: look for a growing Map, array or "
    "list of listeners."
)
_NOT_OBJECTS = (
    "No JavaScript function's objects grew on the main thread. If it leaks slowly, give a longer "
    "--duration. For worker threads, start it with `node --heap-prof`."
)


class NodeRuntime(Runtime):
    def __init__(self) -> None:
        self.version = RuntimeVersion("node")

    @classmethod
    def find(cls, inquiry: Inquiry) -> "NodeRuntime | None":
        known = filter(None, (runtime_of(module.name) for module in inquiry.modules))
        return cls() if any(runtime.name == "node" for runtime in known) else None

    def blame(self, inquiry: Inquiry, native: NativeTracer) -> Blame:
        if not inquiry.attach:
            return _traced(native, inquiry.duration_s, _TRY_ATTACH)
        from memwatchdog.evidence.runtimes.attendant import attend
        from memwatchdog.evidence.runtimes.node.visits import sample_heap

        started = time.monotonic()
        answer = attend(inquiry, sample_heap, inquiry.duration_s / 2)
        self.version = replace(self.version, version=answer.version)
        if answer.objects:
            found = wording.with_objects(wording.untraced(inquiry), answer.objects, _REMEDY)
            return wording.with_notes(found, *answer.notes)
        left_s = max(inquiry.duration_s - (time.monotonic() - started), inquiry.duration_s / 2)
        found = _traced(native, left_s, advice := answer.refusal or _NOT_OBJECTS)
        is_unsaid = advice not in (found.remedy or "")
        return wording.with_notes(found, answer.refusal if is_unsaid else None, *answer.notes)


def _traced(native: NativeTracer, duration_s: float, advice: str) -> Blame:
    found = native.trace(duration_s)
    spared = list(filter(wording.is_runtimes_own, found.culprits))
    found = wording.without_culprits(found, spared, "JavaScript's objects and Buffers")
    return wording.with_advice(found, advice)
