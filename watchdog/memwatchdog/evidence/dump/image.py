"""The memory part of a core file: where each address lies in it, and copying pages there."""

import ctypes
import os
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from memwatchdog.evidence.dump.elfcore import Segment, load_segment
from memwatchdog.evidence.dump.pages import Selection
from memwatchdog.evidence.dump.ranges import Range, merge, split, subtract
from memwatchdog.evidence.memory import PAGE_BYTES
from memwatchdog.model.units import KIB, MIB

CHUNK_BYTES = 256 * KIB
"""Small enough that a chunk and its earlier copy are compared within the processor's cache."""
_MAX_HOLE_BYTES = MIB
"""Shorter gaps are holes in the file; longer ones end a segment. gdb is slow with many."""
_MAX_WORKERS = 4

Reader = Callable[[int, memoryview], int]
"""Fills a buffer from an address, and returns how many bytes it could read."""
Piece = tuple[int, int, int]
"""A start, an end and the file offset of the start."""


class Image:
    """An address keeps the place that it was first given, so a second pass can mend the first."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._slots: list[Piece] = []
        self.end = PAGE_BYTES  # The first page is the header's.

    def reserve(self, selections: list[Selection]) -> None:
        spans = (span for selection in selections for span in _spans(selection))
        for start, end in subtract(spans, [slot[:2] for slot in self._slots]):
            # Memory and file stay in step, so that a chunk fills whole pages of the page cache.
            self.end += (start - self.end) % CHUNK_BYTES if end - start >= 16 * CHUNK_BYTES else 0
            self._slots.append((start, end, self.end))
            self.end += end - start
        self._slots.sort()
        os.ftruncate(self._descriptor, self.end)

    def copy(self, ranges: list[Range], read: Reader, step: Callable[[int], None]) -> None:
        """Write the ranges out. `step` hears of each chunk's size, and may raise to stop."""
        buffer = memoryview(bytearray(CHUNK_BYTES))
        for start, end, offset in self._locate(split(ranges, CHUNK_BYTES)):
            _fill(buffer[: end - start], start, read)
            self.write(buffer[: end - start], offset)
            step(end - start)

    def mend(self, ranges: list[Range], read: Reader, step: Callable[[int], None]) -> None:
        """Rewrite those chunks that have changed since `copy`: reading is much the cheaper.

        The process is stopped, so its processors are free for our threads.
        """
        pieces, lock = self._locate(split(ranges, CHUNK_BYTES)), threading.Lock()

        def work() -> None:
            now, saved = (memoryview(bytearray(CHUNK_BYTES)) for _ in range(2))
            while True:
                with lock:
                    start, end, offset = next(pieces, (0, 0, 0))
                    step(end - start)
                if not (size := end - start):
                    return
                _fill(now[:size], start, read)
                os.preadv(self._descriptor, [saved[:size]], offset)
                if not _equal(now, saved, size):
                    self.write(now[:size], offset)

        workers = min(len(os.sched_getaffinity(0)), _MAX_WORKERS)
        with ThreadPoolExecutor(workers) as pool:
            try:
                for result in [pool.submit(work) for _ in range(workers)]:
                    result.result()
            finally:
                with lock:
                    pieces = iter(())

    def erase(self, ranges: list[Range]) -> None:
        zeros = memoryview(bytes(CHUNK_BYTES))
        for start, end, offset in self._locate(split(ranges, CHUNK_BYTES)):
            self.write(zeros[: end - start], offset)

    def write(self, data: bytes | memoryview, offset: int) -> None:
        while data:  # A short write, when tried again, gives the reason.
            written = os.pwrite(self._descriptor, data, offset)
            data, offset = data[written:], offset + written

    def segments(self, selection: Selection) -> Iterator[Segment]:
        """Describe a mapping. As in the kernel's cores, what is left out has no file size."""
        mapping = selection.mapping
        at = mapping.start
        for start, end, offset in self._locate(_spans(selection)):
            if start > at:
                yield load_segment(mapping.perms, at, offset, 0, start - at)
            yield load_segment(mapping.perms, start, offset, end - start, end - start)
            at = end
        if at < mapping.end:
            yield load_segment(mapping.perms, at, PAGE_BYTES, 0, mapping.end - at)

    def _locate(self, ranges: Iterable[Range]) -> Iterator[Piece]:
        for start, end in ranges:
            while start < end:
                first, last, offset = self._slots[bisect_right(self._slots, (start + 1,)) - 1]
                yield start, min(end, last), offset + start - first
                start = last


def _spans(selection: Selection) -> list[Range]:
    return merge(selection.runs, _MAX_HOLE_BYTES if selection.rest_is_zero else 0)


def _fill(buffer: memoryview, address: int, read: Reader) -> None:
    """Like the kernel, put zeros for a page that cannot be read."""
    done = 0
    while done < len(buffer):
        if not (count := read(address + done, buffer[done:])):
            count = PAGE_BYTES
            buffer[done : done + count] = bytes(count)
        done += count


_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


def _equal(one: memoryview, other: memoryview, size: int) -> bool:
    """Views compare item by item, and under the interpreter's lock; memcmp does neither."""
    addresses = (ctypes.byref(ctypes.c_char.from_buffer(view)) for view in (one, other))
    return not _memcmp(*addresses, size)
