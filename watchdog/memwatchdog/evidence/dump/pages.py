"""Which pages of a process belong in a core, from smaps and pagemap."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from memwatchdog.evidence.dump.ranges import Range, merge, split
from memwatchdog.evidence.job import Refused
from memwatchdog.evidence.memory import PAGE_BYTES
from memwatchdog.model.mapping import Mapping, Region
from memwatchdog.model.regions import place
from memwatchdog.model.units import MIB
from memwatchdog.probe.procfs import ProcFS, explained

MAX_RUNS = 100_000
"""Beyond this many separate runs of pages, gaps in private memory are copied as well."""
_WHOLE_FILE_BYTES = 16 * MIB
_WINDOW_PAGES = 64 * 1024
_PRESENT, _SWAPPED, _FILE_PAGE = 0x80, 0x40, 0x20  # In the top byte of a pagemap entry.
_TOUCHED = bytes(bool(top & (_PRESENT | _SWAPPED)) for top in range(256))
_MODIFIED = bytes(_TOUCHED[top] and not top & _FILE_PAGE for top in range(256))


class Selection(NamedTuple):
    mapping: Mapping
    runs: list[Range]
    rest_is_zero: bool
    """False where the rest is in the mapped file, or unknown."""


def select_pages(
    procfs: ProcFS, pid: int, checkpoint: Callable[[], None] = lambda: None
) -> list[Selection]:
    """Return every mapping with the pages to copy. `checkpoint` may raise to end a long scan."""
    placed = list(place(procfs.smaps(pid)))
    with explained(pid, "page map"), open(procfs.path(pid, "pagemap"), "rb", 0) as pagemap:
        for gap_pages in (0, 16, 256):
            scanner = _Scanner(procfs, pid, pagemap.fileno(), gap_pages, checkpoint)
            with suppress(_TooManyRuns):
                return [scanner.select(mapping, region) for mapping, region, _ in placed]
    raise Refused(
        f"The memory of process {pid} lies in more than {MAX_RUNS:,} separate pieces",
        "Use the method gcore",
    )


class _TooManyRuns(Exception):
    pass


class _Scanner:
    def __init__(
        self, procfs: ProcFS, pid: int, pagemap: int, gap_pages: int, checkpoint: Callable[[], None]
    ) -> None:
        self._procfs, self._pid, self._pagemap = procfs, pid, pagemap
        self._gap_pages, self._checkpoint = gap_pages, checkpoint
        self._runs_left = MAX_RUNS

    def select(self, mapping: Mapping, region: Region) -> Selection:
        whole = [(mapping.start, mapping.end)]
        private = mapping.perms[3] == "p"
        if mapping.path == "[vdso]":  # A thread may be stopped in it, and no file holds its tables.
            return Selection(mapping, whole, False)
        if region in (Region.DEVICE, Region.SPECIAL) or mapping.flags & {"dd", "io", "pf"}:
            return Selection(mapping, [], False)
        if region is Region.SHARED and not private:
            return Selection(mapping, self._shared_runs(mapping), False)
        if not mapping.inode or region is Region.ANONYMOUS:
            # Reading a missing page would wait on the process's own userfaultfd handler.
            gap_pages = 0 if mapping.flags & {"um", "ht"} else self._gap_pages
            return Selection(mapping, self._scan(mapping, _TOUCHED, gap_pages), True)
        return Selection(mapping, self._file_runs(mapping, region), False)

    def _file_runs(self, mapping: Mapping, region: Region) -> list[Range]:
        """What the file cannot give a debugger, and the ELF header, which has the build id."""
        is_object = region in (Region.LIBRARY, Region.EXECUTABLE) and "r" in mapping.perms
        deleted = mapping.path.endswith(" (deleted)")
        modified = mapping.anon_bytes or mapping.swap_bytes
        if is_object and (modified or deleted) and mapping.size_bytes <= _WHOLE_FILE_BYTES:
            return [(mapping.start, mapping.end)]
        runs = (
            self._scan(mapping, _TOUCHED if deleted else _MODIFIED) if deleted or modified else []
        )
        if is_object and not mapping.offset and (not runs or runs[0][0] > mapping.start):
            return merge([(mapping.start, mapping.start + PAGE_BYTES), *runs])
        return runs

    def _shared_runs(self, mapping: Mapping) -> list[Range]:
        """Swapped shared pages are in no page table, but the file behind them knows its holes."""
        if mapping.swap_bytes:
            name = f"map_files/{mapping.start:x}-{mapping.end:x}"
            with suppress(OSError), open(self._procfs.path(self._pid, name), "rb", 0) as file:
                return [self._counted(run) for run in _data_runs(file.fileno(), mapping)]
        return self._scan(mapping, _TOUCHED)

    def _scan(self, mapping: Mapping, wanted: bytes, gap_pages: int = 0) -> list[Range]:
        if not (mapping.rss_bytes or mapping.swap_bytes or "ht" in mapping.flags):
            return []  # Huge pages are not counted as resident.
        pattern = re.compile(b"\x01+(?:\x00{1,%d}\x01+)*" % gap_pages if gap_pages else b"\x01+")
        runs: list[Range] = []
        for start, end in split([(mapping.start, mapping.end)], _WINDOW_PAGES * PAGE_BYTES):
            self._checkpoint()
            size, offset = (end - start) // PAGE_BYTES * 8, start // PAGE_BYTES * 8
            pages = os.pread(self._pagemap, size, offset)[7::8].translate(wanted)
            runs += [
                self._counted((start + run.start() * PAGE_BYTES, start + run.end() * PAGE_BYTES))
                for run in pattern.finditer(pages)
            ]
        return merge(runs)

    def _counted(self, run: Range) -> Range:
        self._runs_left -= 1
        if self._runs_left < 0:
            raise _TooManyRuns
        return run


def _data_runs(descriptor: int, mapping: Mapping) -> Iterator[Range]:
    base, at, end = mapping.start - mapping.offset, mapping.offset, mapping.offset
    end += mapping.size_bytes
    with suppress(OSError):  # ENXIO: there is no more data.
        while (start := os.lseek(descriptor, at, os.SEEK_DATA)) < end:
            at = -(-os.lseek(descriptor, start, os.SEEK_HOLE) // PAGE_BYTES) * PAGE_BYTES
            yield base + start, base + min(at, end)
