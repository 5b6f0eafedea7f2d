"""Runs of samples, packed: each column as differences, then deflated."""

import math
import zlib
from array import array
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby
from operator import sub
from typing import NamedTuple

from memwatchdog.model.sample import Sample

_COLUMNS = 12
"""Of format 1: milliseconds, then the other fields of Sample in order, with -1 for None."""
_SLOW_FIELDS = Sample._fields[7:_COLUMNS]


class Block(NamedTuple):
    first_time: float
    last_time: float
    data: bytes


class Batch:
    """Samples that wait for the next flush, at 96 bytes each."""

    __slots__ = ("_rows",)

    def __init__(self, samples: Iterable[Sample] = ()) -> None:
        self._rows = array("q")
        for sample in samples:
            self.add(sample)

    def __len__(self) -> int:
        return len(self._rows) // _COLUMNS

    def add(self, sample: Sample) -> None:
        row = [-1 if value is None else value for value in sample]
        row[0] = round(row[0] * 1000)
        self._rows.fromlist(row)  # type: ignore[arg-type]

    def pack(self) -> Block | None:
        rows, count = self._rows, len(self)
        if not count:
            return None
        packed, unchanged = array("q"), bytes(8 * (count - 1))
        for index in range(_COLUMNS):
            column = rows[index::_COLUMNS]
            packed.append(column[0])
            if column[1:] == column[:-1]:
                packed.frombytes(unchanged)
            else:
                packed.extend(map(sub, column[1:], column))
        deflater = zlib.compressobj(3, wbits=12, memLevel=4)  # The default spends most on set-up.
        data = deflater.compress(packed) + deflater.flush()
        return Block(rows[0] / 1000, rows[-_COLUMNS] / 1000, data)


def unpack(data: bytes) -> Iterator[Sample]:
    """Yield a block's samples; a damaged block has none, and so becomes a gap."""
    try:
        packed = array("q", zlib.decompress(data))
    except (zlib.error, ValueError):
        return
    count = len(packed) // _COLUMNS
    columns = [accumulate(packed[n * count : (n + 1) * count]) for n in range(_COLUMNS)]
    for milliseconds, *values in zip(*columns, strict=True):
        yield Sample(milliseconds / 1000, *[None if value < 0 else value for value in values])


def thin(samples: Iterable[Sample], step_s: float) -> Iterator[Sample]:
    """Keep the floor and the peak of each step: the detector needs one, the forecast the other."""
    for _, group in groupby(samples, key=lambda sample: math.floor(sample.time / step_s)):
        run = list(group)
        slow = {
            name: value
            for s in run
            for name in _SLOW_FIELDS
            if (value := getattr(s, name)) is not None
        }
        extremes = {pick(run, key=lambda s: s.memory_bytes or 0) for pick in (min, max)}
        for sample in sorted(extremes, key=lambda sample: sample.time):
            yield sample._replace(**slow)
