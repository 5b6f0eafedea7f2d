"""Reads Valgrind's XML.

It scans for tags and builds no tree, since real files are often not well formed: cut short by a
kill, written to by a forked child, or copied from a CI log. It knows no entities but XML's five.
"""

import re

from memwatchdog.triage.frame_text import file_name
from memwatchdog.triage.records import MAX_DEPTH, Amount, Kind, LogFrame, Record, Report, Tool
from memwatchdog.triage.text import VALGRIND_RECORD, number, valgrind_record

START = re.compile(r"<valgrindoutput[ >]|<kind>\s{0,80}Leak_")
END = "</valgrindoutput>"

_TAG = re.compile(r"<(/?)(\w{1,30})(?: [^<>]{0,200})?>")
_ESCAPE = re.compile(r"&(lt|gt|amp|quot|apos);")
_ESCAPED = {"lt": "<", "gt": ">", "amp": "&", "quot": '"', "apos": "'"}
_RECORD = re.compile(VALGRIND_RECORD)
_KINDS = {
    "Leak_DefinitelyLost": Kind.DIRECT,
    "Leak_IndirectlyLost": Kind.INDIRECT,
    "Leak_PossiblyLost": Kind.POSSIBLE,
    "Leak_StillReachable": Kind.REACHABLE,
}
_TOTALS = {
    "definitely_lost": Kind.DIRECT,
    "indirectly_lost": Kind.INDIRECT,
    "possibly_lost": Kind.POSSIBLE,
    "still_reachable": Kind.REACHABLE,
    "suppressed": Kind.SUPPRESSED,
}
_LEAVES = frozenset(
    {"kind", "text", "leakedbytes", "leakedblocks", "state", "protocoltool", "bytes", "blocks"}
    | {"ip", "obj", "fn", "dir", "file", "line"}
)
_MAX_LEAF_LINES = 16


class XmlReader:
    def __init__(self) -> None:
        self.reports = [Report(Tool.VALGRIND)]
        self._record: Record | None = None
        self._values: dict[str, str] = {}
        self._leaf: list[str] | None = None
        self._total: Kind | None = None
        self._just_finished = False

    def feed(self, line: str) -> None:
        position = 0
        for tag in _TAG.finditer(line):
            closes, name = tag.groups()
            if not closes:
                self._open(name)
            elif self._leaf is not None and name in _LEAVES:
                text = " ".join([*self._leaf, line[position : tag.start()]]).strip()
                self._leaf = None
                self._on_value(name, _ESCAPE.sub(lambda found: _ESCAPED[found[1]], text))
            else:
                self._close(name)
            position = tag.end()
        if self._leaf is not None and len(self._leaf) < _MAX_LEAF_LINES:
            self._leaf.append(line[position:])

    def _open(self, name: str) -> None:
        self._leaf = [] if name in _LEAVES else None
        if name == "valgrindoutput":
            self.reports.append(Report(Tool.VALGRIND))
            self._values, self._record, self._just_finished = {}, None, False
        elif name in _TOTALS:
            self._total = _TOTALS[name]
        elif name == "frame":
            for key in ("ip", "obj", "fn", "dir", "file", "line"):
                self._values.pop(key, None)

    def _on_value(self, name: str, text: str) -> None:
        self._values[name] = text
        report, record = self.reports[-1], self._record
        if name == "kind":
            self._start_record(_KINDS.get(text))
        elif name == "state" and text == "FINISHED":
            self._just_finished = not report.checked
            report.checked = self._values.get("protocoltool", "memcheck") == "memcheck"
        elif name == "blocks" and self._total:  # Not every version closes the total's own tag.
            report.summary[self._total] = Amount(self._number("bytes"), self._number("blocks"))
            self._total = None
        elif record and name == "text" and (phrase := _RECORD.search(text)):
            said = valgrind_record(phrase)
            record.amount, record.indirect_bytes = said.amount, said.indirect_bytes
        elif record and name == "leakedbytes":
            direct = max(self._number(name) - record.indirect_bytes, 0)
            record.amount = record.amount._replace(bytes=direct)
        elif record and name == "leakedblocks":
            record.amount = record.amount._replace(blocks=self._number(name))

    def _start_record(self, kind: Kind | None) -> None:
        self._record = Record(kind, Amount()) if kind else None
        if self._record:
            if self._just_finished:  # Checks made on request counted the same blocks.
                self.reports[-1].records.clear()
                self._just_finished = False
            self.reports[-1].records.append(self._record)

    def _close(self, name: str) -> None:
        if name == "frame" and self._record and len(self._record.frames) < MAX_DEPTH:
            self._record.frames.append(self._frame())
        elif name in ("stack", "error"):
            self._record = None

    def _frame(self) -> LogFrame:
        value = self._values.get
        address = re.fullmatch(r"0x[0-9a-fA-F]{1,16}", value("ip", ""))
        return LogFrame(
            address=int(address[0], 16) if address else 0,
            function=value("fn") or None,
            library=file_name(value("obj", "")) or None,
            file="/".join(filter(None, (value("dir"), value("file")))) or None,
            line=self._number("line") or None,
        )

    def _number(self, name: str) -> int:
        digits = re.match(r"\d[\d,]{0,25}", self._values.get(name, ""))
        return number(digits[0]) if digits else 0
