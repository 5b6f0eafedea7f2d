"""Reads a recording from a text, whole or damaged."""

from hypothesis import strategies as st

from memwatchdog.importers.read import read_series
from memwatchdog.importers.source import ReadOptions, Source
from memwatchdog.model.errors import BadInput
from memwatchdog.model.lines import split_lines
from memwatchdog.model.units import GIB, MIB

_CHARACTERS = '0123456789,;.:-+/=|e"[]{} \n\tnagmMiB\xb2'
EDIT = st.tuples(st.floats(0, 1), st.integers(0, 12), st.text(_CHARACTERS, max_size=8))
"""Where in the text, how much is cut, and what is put in its place."""


def read_text(text, **options):
    """Return the samples of each series by its name, and the source with its notes."""
    data = text.encode() if isinstance(text, str) else text
    source, series = Source("file", ReadOptions(**options)), {}
    lines = split_lines([data], "file", max_bytes=GIB, max_line=MIB)
    for name, sample in read_series(lines, source):
        series.setdefault(name, []).append(sample)
    return series, source


def assert_ordered_or_refused(text, edits):
    for share, length, insert in edits:
        at = int(share * len(text))
        text = text[:at] + insert + text[at + length :]
    try:
        series, _ = read_text(text)
    except BadInput:
        return
    for samples in series.values():
        times = [sample.time for sample in samples]
        assert times == sorted(times)
        for sample in samples:
            assert 0 <= (sample.memory_bytes or sample.gpu_bytes or 0) < 2**63, sample
