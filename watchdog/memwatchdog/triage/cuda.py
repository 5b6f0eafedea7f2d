"""The leak reports of NVIDIA's compute-sanitizer, and of cuda-memcheck before it."""

import re
from collections.abc import Sequence

from memwatchdog.triage.frame_text import file_name
from memwatchdog.triage.owners import bare_name
from memwatchdog.triage.records import MAX_DEPTH, Amount, Kind, LogFrame, Record, Report, Tool

_NUMBER = r"\d[\d,.']{0,25}"  # Its digits are grouped as the locale has it.
PHRASES = {
    "cuda_start": "(?:COMPUTE-SANITIZER|CUDA-MEMCHECK)",
    "cuda_record": rf"Leaked (?P<device_bytes>{_NUMBER}) bytes at 0x",
    "cuda_stack": "Saved host backtrace",
    "cuda_frame": "Host Frame:",
    "cuda_total": rf"LEAK SUMMARY: (?P<device_sum>{_NUMBER}) bytes leaked in "
    rf"(?P<device_count>{_NUMBER}) allocation",
}
_MAX_FRAME_TEXT = 4096
_OFFSET = re.compile(r"\[0x([0-9a-fA-F]{1,16})\]")
_MODULE = re.compile(r"(?:^| )in ((?:(?!=====)\S)+)")
_MODULE_LINE = re.compile(r"===== in (.+)")
_FILE_FIRST = re.compile(r"([^\s:(]+):(\d{1,9}):")
_FILE_LAST = re.compile(r" in ([^\s:]+):(\d{1,9})")
_MEMCHECK_FRAME = re.compile(r"(\.{0,2}/\S+)(?: \((.+) \+ 0x[0-9a-f]+\))?")
_DRIVER = re.compile(r"lib(cuda|cudart|nvcuda)[-.].*|nvcuda\w*\.dll")
_RUNTIME_FUNCTION = re.compile(
    r"libcudart_static_\w+|__cudart\d+|cudart::.*|cuda(Malloc|HostAlloc)\w*|cu(Mem|\w*Array)\w+"
)
_PINNED = re.compile(r"cuda(MallocHost|HostAlloc)|cuMem(HostAlloc|AllocHost)\w*")


class CudaReports:
    def __init__(self) -> None:
        self.reports: list[Report] = []
        self._stack: list[LogFrame] | None = None

    def take(self, name: str, phrase: re.Match[str], rest: str) -> None:
        """`rest` is the text between this phrase and the next."""
        if name == "cuda_frame":
            if self._stack is not None and len(self._stack) < MAX_DEPTH:
                self._stack.append(host_frame(rest[:_MAX_FRAME_TEXT]))
        elif name == "cuda_stack":
            if self._stack or not ("allocation time" in rest or "cudaMalloc time" in rest):
                self._stack = None  # Of another error.
        else:
            self._stack = None
            if name == "cuda_start" or not self.reports or self.reports[-1].summary:
                self.reports.append(Report(Tool.CUDA))
            if name == "cuda_record":
                record = Record(Kind.DIRECT, Amount(_number(phrase["device_bytes"]), 1))
                self.reports[-1].records.append(record)
                self._stack = record.frames
            elif name == "cuda_total":
                amount = Amount(_number(phrase["device_sum"]), _number(phrase["device_count"]))
                self.reports[-1].summary[Kind.DIRECT] = amount

    def take_other_line(self, line: str) -> None:
        """Older versions give a frame's library on a line of its own."""
        if self._stack and not self._stack[-1].library and (path := _MODULE_LINE.search(line)):
            self._stack[-1] = self._stack[-1]._replace(library=file_name(path[1]) or None)


def _number(text: str) -> int:
    return int(re.sub(r"\D", "", text))


def host_frame(text: str) -> LogFrame:
    """Read "f [0x1]", "a.cu:3:f [0x1]", "f in a.cu:3 [0x1] in app" or "./app (f + 0x2) [0x1]"."""
    offset = _OFFSET.search(text)
    name = (text[: offset.start()] if offset else text.partition("=====")[0]).strip()
    module = _MODULE.search(text[offset.end() :]) if offset else None
    library, place = module and module[1], _FILE_FIRST.match(name)
    if place:
        name = name[place.end() :]
    elif place := _FILE_LAST.search(name):
        name = name[: place.start()]
    elif old := _MEMCHECK_FRAME.fullmatch(name):
        library, name = old[1], old[2]
    at = int(offset[1], 16) if offset else None
    file, line = (place[1], int(place[2])) if place else (None, None)
    return LogFrame(at or 0, name or None, file_name(library or "") or None, at, file, line)


def from_the_allocator(frames: Sequence[LogFrame]) -> Sequence[LogFrame]:
    """Return a stack that starts at the last frame of the driver and its runtime.

    The runtime is often linked into the caller, with only its entry points named.
    """
    last = None
    for index, frame in enumerate(frames):
        function = bare_name(frame.function or "")
        if _DRIVER.fullmatch(frame.library or "") or _RUNTIME_FUNCTION.fullmatch(function):
            last = index
        elif function:
            break
    return (LogFrame(0), *frames) if last is None else frames[last:]


def is_pinned_host_memory(frames: Sequence[LogFrame]) -> bool:
    return any(_PINNED.fullmatch(bare_name(frame.function or "")) for frame in frames)
