"""Reads one frame as either tool prints it.

Where line breaks were lost, the next line's prefix follows the frame, so nothing here is anchored
to the end of the text.
"""

import re
from functools import lru_cache

from memwatchdog.triage.records import LogFrame

_MODULE_END = re.compile(r"\+0x([0-9a-fA-F]{1,16})\)")
_LINE_NUMBER = re.compile(r":(\d{1,9})(?::\d{1,9})?(?![\d:]{0,20}[)>'])")
_LOOKS_LIKE_A_FILE = re.compile(r"[A-Za-z_.+-]/|/[A-Za-z_.]|\.[A-Za-z]")
_VALGRIND_PLACE = re.compile(r"\((?:in ([^()]+)|([^()]+):(\d{1,9}))\)")


def file_name(path: str) -> str:
    return path.removesuffix(" (deleted)").rpartition("/")[2].strip()


@lru_cache(maxsize=2**16)
def sanitizer_frame(address: int, text: str) -> LogFrame:
    """Read "in f(int) a/b.cc:3:1", "in f (/lib/libc.so.6+0x1f)" or "(/lib/libc.so.6+0x1f)"."""
    named = text.startswith("in ")
    text = text.removeprefix("in ")
    if end := _MODULE_END.search(text):
        before = text[: end.start()].removesuffix(" (deleted)")
        function, _, path = before.rpartition("(/" if "(/" in before else "(")
        name = function.strip() if named else ""
        return LogFrame(address, name or None, file_name(path) or None, int(end[1], 16))
    if not named:
        return LogFrame(address)
    words = text.partition(" (<unknown module>)")[0].split(" ")
    for index, word in enumerate(words[1:], start=1):
        number = _LINE_NUMBER.search(word)
        path = word[: number.start()] if number else word
        if _LOOKS_LIKE_A_FILE.search(path) and (number or _is_last_path(words, index)):
            function, root, folders = " ".join(words[:index]).partition(" /")
            if root and "(lambda at" not in function:  # The path has spaces in it.
                path = f"/{folders} {path}"
            else:
                function += root + folders
            return LogFrame(address, function, file=path, line=int(number[1]) if number else None)
    return LogFrame(address, " ".join(words) or None)


def _is_last_path(words: list[str], index: int) -> bool:
    return index == len(words) - 1 and not words[index].endswith((")", ">", "]"))


@lru_cache(maxsize=2**16)
def valgrind_frame(address: int, text: str) -> LogFrame:
    """Read "f(int) (b.cc:3)", "??? (in /lib/libc.so.6)" or "???"."""
    text = text.replace(" (deleted))", ")")
    place = _VALGRIND_PLACE.search(text)
    name = (text[: place.start()] if place else text).strip()
    function = None if not name or name.startswith("???") else name
    if place is None:
        return LogFrame(address, function)
    if place[1]:
        return LogFrame(address, function, file_name(place[1]) or None)
    return LogFrame(address, function, file=place[2].strip(), line=int(place[3]))
