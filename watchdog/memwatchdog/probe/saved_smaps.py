"""Reads smaps that someone saved: indented, behind a log's prefixes, or with other text around."""

import re
from collections.abc import Iterable, Iterator

from memwatchdog.model.errors import BadInput
from memwatchdog.model.mapping import Mapping
from memwatchdog.model.units import MIB
from memwatchdog.probe.smaps import MAX_ENTRY_BYTES, parse_smaps

MAX_FILE_BYTES = 512 * MIB
MAX_LINE_BYTES = MAX_ENTRY_BYTES
MAX_MAPPINGS = 500_000
ROLLUP = "[rollup]"

_HEADER = re.compile(
    r"(?<![0-9a-f])([0-9a-f]{1,16}-[0-9a-f]{1,16})\s+([-r][-w][-x][-ps])\s+([0-9a-f]{1,16})\s+"
    r"([0-9a-f]{1,8}:[0-9a-f]{1,8})\s+([0-9]{1,20})(.*)"
)
_FIELD = re.compile(r"\b([A-Z][A-Za-z_]{2,20}:)\s*([0-9]{1,20})\s+k[Bb]\b")


def parse_saved(lines: Iterable[str], name: str) -> list[Mapping]:
    """Raise BadInput unless the lines hold smaps or smaps_rollup. `name` is for messages."""
    counted = False

    def as_the_kernel_wrote_them() -> Iterator[bytes]:
        nonlocal counted
        entry: list[str] = []
        for line in lines:
            if header := _HEADER.search(line):
                yield "".join(entry).encode(errors="surrogateescape")
                entry = [" ".join(part.strip() for part in header.groups()) + "\n"]
            elif not 0 < len(entry) < 100:
                continue
            elif field := _FIELD.search(line):
                counted = counted or field[1] == "Rss:"
                entry.append(f"{field[1]} {field[2]} kB\n")
            elif "VmFlags:" in line:
                entry.append(line[line.index("VmFlags:") :][:200] + "\n")
        yield "".join(entry).encode(errors="surrogateescape")

    mappings: list[Mapping] = []
    for mapping in parse_smaps(as_the_kernel_wrote_them()):
        mappings.append(mapping)
        if len(mappings) > MAX_MAPPINGS:
            raise BadInput(
                f"{name} has more than the limit of {MAX_MAPPINGS:,} mappings",
                "Give the smaps of one process",
            )
    if not counted:
        what = "lists mappings but no sizes, as maps does" if mappings else "is not an smaps file"
        raise BadInput(f"{name} {what}", "Save one with `cat /proc/PID/smaps > FILE`")
    return mappings
