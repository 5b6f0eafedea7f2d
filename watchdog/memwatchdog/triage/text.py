"""Reads the text that LeakSanitizer, Valgrind and compute-sanitizer print.

It looks for the tools' own phrases wherever they stand, not for lines. So timestamps, CI prefixes,
the program's own output and lost line breaks need no rules of their own.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from memwatchdog.triage import cuda
from memwatchdog.triage.frame_text import sanitizer_frame, valgrind_frame
from memwatchdog.triage.lsan import LsanReports
from memwatchdog.triage.records import MAX_DEPTH, Amount, Kind, LogFrame, Record, Report, Tool

_NUMBER = r"(?<![\d,])\d[\d,]{0,25}"
_DELTA = r"(?: \([+-][\d,]{1,26}\))?"  # A leak check on request adds the change since the last.
_KINDS = {
    "definitely lost": Kind.DIRECT,
    "indirectly lost": Kind.INDIRECT,
    "possibly lost": Kind.POSSIBLE,
    "still reachable": Kind.REACHABLE,
    "suppressed": Kind.SUPPRESSED,
}
VALGRIND_RECORD = (
    rf"(?P<bytes>{_NUMBER}){_DELTA}(?: \((?P<direct>{_NUMBER}){_DELTA} direct, "
    rf"{_NUMBER}{_DELTA} indirect\))? bytes in (?P<blocks>{_NUMBER}){_DELTA} blocks are "
    r"(?P<kind>definitely lost|indirectly lost|possibly lost|still reachable)"
)
_PHRASES = {
    "pid": r"==(?:[\d:.]{1,20} )?(?P<process>\d{1,10})==",
    "lsan_frame": r"#(?P<depth>\d{1,4}) 0x(?P<pc>[0-9a-fA-F]{1,16})",
    "valgrind_frame": r"(?P<word>at|by) 0x(?P<ip>[0-9a-fA-F]{1,16}):",
    "valgrind_record": VALGRIND_RECORD,
    "valgrind_total": rf"(?P<of>{'|'.join(_KINDS)}): (?P<sum>{_NUMBER}){_DELTA} bytes in "
    rf"(?P<count>{_NUMBER}){_DELTA} blocks",
    "valgrind_start": "Memcheck, a memory error detector",
    "valgrind_exit": "HEAP SUMMARY:",
    "valgrind_clean": "All heap blocks were freed",
    "lsan_start": "ERROR: LeakSanitizer: detected memory leaks",
    "lsan_record": rf"(?P<way>Direct|Indirect) leak of (?P<size>{_NUMBER}) byte\(s\) in "
    rf"(?P<objects>{_NUMBER}) object\(s\)",
    "lsan_total": rf"SUMMARY: \w{{1,20}}Sanitizer: (?P<leaked>{_NUMBER}) byte\(s\) leaked in "
    rf"(?P<allocations>{_NUMBER}) allocation",
    "lsan_clean": "Suppressions used:",
    "lsan_objects": "Objects leaked above:",
    **cuda.PHRASES,
}
_PHRASE = re.compile(
    r"(?=[=#abdipsMHAEDISOCL\d])(?:"  # Only to be quick.
    + "|".join(f"(?P<{name}>{pattern})" for name, pattern in _PHRASES.items())
    + ")"
)
_CLOCK = re.compile(r"\d{1,10}(?:[-:.,/T]\d{1,10}){1,8}(?![\d,]{0,20}\]<)")
"""But not mpirun's tag of a rank, "[1,0]<stderr>:"."""
_MAX_PREFIX = 200
_MAX_WRAPPED_LINES = 8


def number(digits: str) -> int:
    return int(digits.replace(",", ""))


def valgrind_record(phrase: re.Match[str]) -> Record:
    whole = number(phrase["bytes"])
    direct = min(number(phrase["direct"] or phrase["bytes"]), whole)
    return Record(_KINDS[phrase["kind"]], Amount(direct, number(phrase["blocks"])), whole - direct)


@dataclass(slots=True)
class _ProcessLog:
    """Where Valgrind's output for one process has got to. Several may be interleaved."""

    report: Report
    frames: list[LogFrame] | None = None
    """The stack that further frames belong to."""
    started: bool = False
    exited: bool = False


@dataclass(slots=True)
class _Wrapped:
    """A frame that names no place yet, as when a mail program has folded its line."""

    frames: list[LogFrame]
    read: Callable[[int, str], LogFrame]
    parts: list[str] = field(default_factory=list)


class TextReader:
    def __init__(self) -> None:
        self._reports: list[Report] = []
        self._lsan, self._cuda = LsanReports(), cuda.CudaReports()
        self._pid = ""
        self._valgrind: dict[str, _ProcessLog] = {}
        self._prefix = ""
        self._wrapped: _Wrapped | None = None
        self._handlers = {
            "lsan": self._on_lsan,
            "valgrind": self._on_valgrind,
            "cuda": self._cuda.take,
        }

    def finish(self) -> list[Report]:
        return [*self._lsan.finish(), *self._reports, *self._cuda.reports]

    def feed(self, line: str) -> None:
        line = " ".join(line.split())
        phrases = _PHRASE.finditer(line)
        phrase = next(phrases, None)
        if phrase is None:
            self._unwrap(line)
            self._cuda.take_other_line(line)
            return
        self._prefix, self._wrapped = line[: min(phrase.start(), _MAX_PREFIX)], None
        while phrase:
            following = next(phrases, None)
            name = phrase.lastgroup or ""
            if name == "pid":
                self._pid = phrase["process"]
            else:
                rest = line[phrase.end() : following.start() if following else None].strip()
                self._handlers[name.partition("_")[0]](name, phrase, rest)
            phrase = following

    def _on_lsan(self, name: str, phrase: re.Match[str], rest: str) -> None:
        prefix = _CLOCK.sub("", self._prefix).strip(" =")
        if name == "lsan_frame":
            address = int(phrase["pc"], 16)
            stack = self._lsan.stack_for(prefix, int(phrase["depth"]), address)
            self._add_frame(stack, sanitizer_frame, address, rest)
        elif name == "lsan_record":
            kind = Kind.DIRECT if phrase["way"] == "Direct" else Kind.INDIRECT
            amount = Amount(number(phrase["size"]), number(phrase["objects"]))
            self._lsan.record(prefix, Record(kind, amount))
        elif name == "lsan_total":
            amount = Amount(number(phrase["leaked"]), number(phrase["allocations"]))
            self._lsan.summary(prefix, amount)
        elif name == "lsan_start":
            self._lsan.start(prefix, self._pid)
        elif name == "lsan_clean":
            self._lsan.suppressions_used(prefix)

    def _on_valgrind(self, name: str, phrase: re.Match[str], rest: str) -> None:
        process = self._valgrind.get(self._pid)
        if process is None or name == "valgrind_start":
            process = _ProcessLog(self._new_report(), started=name == "valgrind_start")
            self._valgrind[self._pid] = process
        if name == "valgrind_frame":
            if phrase["word"] == "at" and process.frames:  # Of something else: an invalid read.
                process.frames = None
            self._add_frame(process.frames, valgrind_frame, int(phrase["ip"], 16), rest)
            return
        process.frames = None
        if name == "valgrind_total":
            self._add_total(process, phrase)
            return
        if process.report.summary or (name == "valgrind_exit" and process.report.has_result):
            self._next_check(process)
        if name == "valgrind_record":
            process.report.records.append(record := valgrind_record(phrase))
            process.frames = record.frames
        process.exited |= name == "valgrind_exit"
        process.report.checked |= name == "valgrind_clean"

    def _add_total(self, process: _ProcessLog, phrase: re.Match[str]) -> None:
        kind = _KINDS[phrase["of"]]
        if kind is Kind.SUPPRESSED:  # With -v, each suppression that was used says this too.
            if kind in process.report.summary or not process.report.summary:
                return
        elif kind in process.report.summary:
            self._next_check(process)
        process.report.summary[kind] = Amount(number(phrase["sum"]), number(phrase["count"]))

    def _next_check(self, process: _ProcessLog) -> None:
        """A check made on request counts the same blocks as the next one, so only that stays."""
        if process.started and not process.exited:
            process.report.records.clear()
            process.report.summary.clear()
        else:
            process.report = self._new_report()

    def _new_report(self) -> Report:
        self._reports.append(Report(Tool.VALGRIND))
        return self._reports[-1]

    def _add_frame(
        self,
        stack: list[LogFrame] | None,
        read: Callable[[int, str], LogFrame],
        address: int,
        text: str,
    ) -> None:
        if stack is not None and len(stack) < MAX_DEPTH:
            stack.append(frame := read(address, text))
            if not (frame.library or frame.file or text == "???" or "<unknown module>" in text):
                self._wrapped = _Wrapped(stack, read, [text])

    def _unwrap(self, line: str) -> None:
        wrapped, self._wrapped = self._wrapped, None
        if wrapped is None or not line:
            return
        wrapped.parts.append(line.lstrip("> "))
        frame = wrapped.read(wrapped.frames[-1].address, " ".join(wrapped.parts).strip())
        if frame.library or frame.line:
            wrapped.frames[-1] = frame
        elif len(wrapped.parts) < _MAX_WRAPPED_LINES:
            self._wrapped = wrapped
