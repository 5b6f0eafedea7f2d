"""Writes blame's growing stacks in pprof's format, which is profile.proto, gzipped."""

import gzip
from collections.abc import Hashable, Iterator, Sequence
from typing import Generic, TypeVar

from memwatchdog.model.blame import Blame
from memwatchdog.model.frames import Frame
from memwatchdog.model.text import printable
from memwatchdog.model.units import HOUR

_SAMPLE_TYPES = (("objects_per_hour", "count"), ("growth_per_hour", "bytes"))
"""pprof shows the last by default."""
_MAX_VALUE = 2**63 - 1

_Row = TypeVar("_Row", bound=Hashable)


class _InternTable(dict[_Row, int], Generic[_Row]):
    """Numbers its rows from 1, in the order in which they are first asked for."""

    def __missing__(self, row: _Row) -> int:
        self[row] = len(self) + 1
        return self[row]


def encode_profile(blame: Blame) -> bytes:
    strings, functions = _InternTable[str](), _InternTable[tuple[str, str]]()
    libraries, locations = _InternTable[tuple[str, str]](), _InternTable[tuple[Frame, ...]]()

    def text(value: str) -> int:
        return strings[printable(value)] if value else 0

    def line(frame: Frame) -> bytes:
        function = functions[frame.function or frame.describe(), frame.file or ""]
        return _message(f1=function, f2=frame.line or 0)

    # Each keyword is the field's number in profile.proto.
    samples = [
        _message(
            f1=[locations[frames] for frames in _locations(stack.frames)],
            f2=[_hourly(stack.per_second or 0), max(_hourly(stack.bytes_per_second), 1)],
        )
        for stack in blame.growing_stacks()
    ]
    places = [
        _message(
            f1=number,
            f2=libraries[outer.library, outer.build_id or ""] if outer.library else 0,
            f3=outer.offset,
            f4=[line(frame) for frame in frames],
        )
        for frames, number in locations.items()
        for outer in frames[-1:]
    ]
    profile = _message(
        f1=[_message(f1=text(name), f2=text(unit)) for name, unit in _SAMPLE_TYPES],
        f2=samples,
        # With has_functions (7) set, pprof does not look for the libraries on the reader's machine.
        f3=[
            _message(f1=number, f3=_MAX_VALUE, f5=text(name), f6=text(build_id), f7=1)
            for (name, build_id), number in libraries.items()
        ],
        f4=places,
        f5=[
            _message(f1=number, f2=text(name), f4=text(file))
            for (name, file), number in functions.items()
        ],
        f13=text(blame.summary),
    )
    return gzip.compress(profile + _message(f6=[b"", *map(str.encode, strings)]), mtime=0)


def _locations(frames: Sequence[Frame]) -> Iterator[tuple[Frame, ...]]:
    """A location is one address, with the functions that were inlined there."""
    start = 0
    for end, frame in enumerate(frames, start=1):
        if not frame.inlined or end == len(frames):
            yield tuple(frames[start:end])
            start = end


def _hourly(per_second: float) -> int:
    return round(min(per_second * HOUR, _MAX_VALUE)) if per_second > 0 else 0


def _message(**fields: int | Sequence[int] | list[bytes]) -> bytes:
    encoded = bytearray()
    for name, values in fields.items():
        for value in [values] if isinstance(values, int) else values:
            if isinstance(value, int):
                encoded += _varint(int(name[1:]) << 3) + _varint(value)
            else:
                encoded += _varint(int(name[1:]) << 3 | 2) + _varint(len(value)) + value
    return bytes(encoded)


def _varint(number: int) -> bytes:
    number, encoded = min(max(number, 0), _MAX_VALUE), bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
