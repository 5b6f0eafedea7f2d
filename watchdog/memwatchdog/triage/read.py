"""From the lines of a log, of any of the tools and in any form, to its reports."""

from collections.abc import Iterable

from memwatchdog.model.errors import BadInput
from memwatchdog.model.units import MIB
from memwatchdog.triage import xml
from memwatchdog.triage.records import Report, Tool
from memwatchdog.triage.text import TextReader

MAX_BYTES = 256 * MIB
MAX_LINE = 32 * MIB
"""A log that has lost its line breaks is one line."""


class NoReport(BadInput):
    """The file holds no result of a leak check."""


def read_reports(lines: Iterable[str], name: str) -> list[Report]:
    """Return one report for each leak check in the log. `name` is for messages."""
    text, markup = TextReader(), xml.XmlReader()
    in_xml = gave_up = False
    for line in lines:
        if "<!ENTITY" in line:
            raise BadInput(
                f"{name} declares XML entities, which Valgrind never does, and none is expanded",
                "Give the file as `valgrind --xml=yes` wrote it",
            )
        if in_xml or ("<" in line and xml.START.search(line)):
            markup.feed(line)
            in_xml = xml.END not in line or line.rfind(xml.END) < line.rfind("<valgrindoutput")
        else:
            text.feed(line)
        gave_up = gave_up or "LeakSanitizer has encountered a fatal error" in line
    from_text = text.finish()
    begun = [*from_text, *markup.reports]
    if reports := [report for report in begun if report.has_result]:
        return reports
    if gave_up:
        raise NoReport(
            f"In {name}, LeakSanitizer gave up before it had checked anything",
            "Run the program outside gdb and strace; in a container, allow ptrace",
        )
    if any(one.tool is Tool.CUDA for one in begun):
        raise NoReport(
            f"{name} is from compute-sanitizer, but holds no leak check",
            "Run `compute-sanitizer --leak-check full`",
        )
    if len(markup.reports) > 1 or any(one.tool is Tool.VALGRIND for one in from_text):
        raise NoReport(
            f"{name} is from Valgrind, but holds no leak check",
            "Run `valgrind --leak-check=full`, and let the program exit without SIGKILL",
        )
    raise NoReport(
        f"{name} holds no LeakSanitizer or Valgrind leak report, and none from compute-sanitizer",
        "Save both output streams, with >FILE 2>&1; "
        "LeakSanitizer prints nothing when it finds no leak",
    )
