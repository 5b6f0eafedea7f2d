"""Writes a series as CSV. `importers` reads it back, as it reads other tools' files."""

from collections.abc import Iterable, Iterator
from itertools import islice

from memwatchdog.model.sample import COLUMNS, Sample


def write_series(samples: Iterable[Sample], time_offset: float = 0.0) -> Iterator[bytes]:
    """Yield a CSV file in pieces. A value that was not read is an empty cell."""
    yield f"timestamp,{','.join(COLUMNS)}\n".encode()
    rows = (_row(sample, time_offset) for sample in samples)
    while piece := "".join(islice(rows, 1000)):
        yield piece.encode()


def _row(sample: Sample, time_offset: float) -> str:
    cells = ",".join(["" if value is None else str(value) for value in sample.row()])
    # Rounded apart, so that every time moves by the same whole number of milliseconds.
    return f"{round(sample.time, 3) + round(time_offset, 3):.3f},{cells}\n"
