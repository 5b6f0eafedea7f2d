"""The formats that have an importer of their own. Any other file is tried as a general table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from memwatchdog.importers import mprof, pidstat, prometheus, psrecord
from memwatchdog.importers.source import Row, Source


class Importer(NamedTuple):
    name: str
    """What a user would call the format. Error messages list it."""
    recognises: Callable[[Sequence[str]], bool]
    """Is given the start of each of the file's first lines."""
    read: Callable[[Source, Iterable[str]], Iterator[Row]]
    """Is given every line. Its rows may come in any order."""


# The first one that recognises a file reads it.
IMPORTERS = (
    Importer("Prometheus range-query JSON", prometheus.recognises, prometheus.read),
    Importer("pidstat -r", pidstat.recognises, pidstat.read),
    Importer("psrecord", psrecord.recognises, psrecord.read),
    Importer("mprof", mprof.recognises, mprof.read),
)
