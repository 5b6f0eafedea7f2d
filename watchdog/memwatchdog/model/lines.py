"""The lines of a text file as people really save it, whatever its encoding and line ends."""

import re
from collections.abc import Iterable, Iterator
from typing import cast

import webencodings

from memwatchdog.model.errors import BadInput
from memwatchdog.model.units import format_size

_COLOUR = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\(B)")


def split_lines(
    chunks: Iterable[bytes], name: str, *, max_bytes: int, max_line: int
) -> Iterator[str]:
    """Yield lines without their ends, byte order mark or colour codes, in bounded memory.

    Reads UTF-8 and UTF-16; any other byte becomes a visible escape. `name` is for messages.
    """
    texts, _ = webencodings.iter_decode(
        _at_most(max_bytes, chunks, name), "utf-8", errors="backslashreplace"
    )
    rest = ""
    for text in cast("Iterator[str]", texts):
        text = rest + text
        held = "\r" if text.endswith("\r") else ""  # Its "\n" may be in the next chunk.
        text = text.rstrip("\r")
        if "\r" in text:
            text = re.sub(r"\r+\n?", "\n", text)
        *lines, rest = text.split("\n")
        if len(rest) > max_line:
            raise BadInput(
                f"{name} has a line of more than {format_size(max_line)}",
                "Check that it is the text file you meant",
            )
        rest += held
        yield from (_COLOUR.sub("", line) for line in lines) if "\x1b" in text else lines
    if rest:
        yield _COLOUR.sub("", rest.removesuffix("\r"))


def too_large(name: str, max_bytes: int) -> BadInput:
    return BadInput(
        f"{name} is larger than the limit of {format_size(max_bytes)}",
        "Cut it down to the part that matters",
    )


def _at_most(max_bytes: int, chunks: Iterable[bytes], name: str) -> Iterator[bytes]:
    total = 0
    for chunk in chunks:
        total += len(chunk)
        if total > max_bytes:
            raise too_large(name, max_bytes)
        yield chunk
