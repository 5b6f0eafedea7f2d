"""A streaming parser for smaps, smaps_rollup and maps, from any kernel."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from memwatchdog.model.mapping import Mapping

MAX_ENTRY_BYTES = 64 * 1024
"""A path is at most 4 KiB, four times that when escaped, and the fields take under 2 KiB."""

_ENTRY_START = re.compile(r"\n(?=[0-9a-f]{1,16}-[0-9a-f]{1,16} )")
HEADER = re.compile(
    r"([0-9a-f]{1,16})-([0-9a-f]{1,16}) +([-r][-w][-x][-ps]) +([0-9a-f]{1,16}) +"
    r"[0-9a-f]+:[0-9a-f]+ +([0-9]{1,20}) *([^\n]*)"
)
_FIELD = re.compile(r"\n(Rss|Pss|Anonymous|Private_Dirty|Swap|LazyFree):[ \t]*([0-9]{1,20}) kB")
_FLAGS = re.compile(r"\nVmFlags:([^\n]*)")


def parse_smaps(chunks: Iterable[bytes]) -> Iterator[Mapping]:
    """Yield each mapping as soon as its last line has arrived. Other text is skipped."""
    rest = ""
    for chunk in chunks:
        # Latin-1 cannot fail or split a character, and costs no more than a copy.
        *entries, rest = _ENTRY_START.split(rest + chunk.decode("latin-1"))
        yield from _parse_entries(entries)
        if len(rest) > 2 * MAX_ENTRY_BYTES:
            yield from _parse_entries([rest[:MAX_ENTRY_BYTES]])
            rest = rest[-MAX_ENTRY_BYTES:]
    yield from _parse_entries([rest])


def _parse_entries(entries: list[str]) -> Iterator[Mapping]:
    for entry in entries:
        if header := HEADER.match(entry):
            start, end, perms, offset, inode, path = header.groups()
            if not path.isascii():
                path = path.encode("latin-1").decode(errors="surrogateescape")
            where = (int(start, 16), int(end, 16), perms, int(offset, 16), int(inode), path)
            yield tuple.__new__(Mapping, where + _parse_fields(entry[header.end() :]))


@lru_cache(maxsize=256)
def _parse_fields(lines: str) -> tuple[int, int, int, int, int, frozenset[str]]:
    """Cached, because a process with very many mappings has very few kinds of them."""
    kib = dict(_FIELD.findall(lines))
    flags = _FLAGS.search(lines)
    return (
        int(kib.get("Rss", 0)) * 1024,
        int(kib.get("Pss", 0)) * 1024,
        int(kib.get("Anonymous") or kib.get("Private_Dirty", 0)) * 1024,  # Before Linux 2.6.37.
        int(kib.get("Swap", 0)) * 1024,
        int(kib.get("LazyFree", 0)) * 1024,
        _parse_flags(flags[1] if flags else ""),
    )


@lru_cache(maxsize=64)
def _parse_flags(text: str) -> frozenset[str]:
    return frozenset(text.split())
