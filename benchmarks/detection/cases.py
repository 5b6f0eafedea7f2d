"""Labelled series: recordings of real programs, and seeded imitations."""

import csv
import lzma
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.detection import shapes
from memwatchdog.model.sample import Sample

HERE = Path(__file__).parent
RECORDED = ("tuning", "development", "held_out")


class Case(NamedTuple):
    name: str
    samples: list[Sample]
    """One a second, from time zero."""
    onset: float | None
    """None for a healthy program."""
    rate: float | None = None
    """Bytes a second, if the leak is steady."""


def read_trace(path: Path) -> list[Sample]:
    _, *lines = lzma.decompress(path.read_bytes()).decode().splitlines()
    rows = [line.split(",") for line in lines]
    zero = float(rows[0][0])
    return [Sample(round(float(time) - zero, 3), *map(int, sizes)) for time, *sizes in rows]


def recorded(group: str) -> Iterator[Case]:
    for row in csv.DictReader((HERE / "programs" / f"{group}.csv").read_text().splitlines()):
        samples = read_trace(HERE / "traces" / group / f"{row['name']}.csv.xz")
        onset = float(row["onset_s"]) if row["label"] == "leak" else None
        yield Case(row["name"], samples, onset, float(row["rate_bytes_per_s"] or 0) or None)


def synthetic(seeds: range) -> Iterator[Case]:
    for seed in seeds:
        rng = Random(seed)
        healthy = {name: (shape, None, None) for name, shape in shapes.healthy(rng).items()}
        for name, (shape, onset, rate) in (healthy | shapes.leaking(rng)).items():
            samples = list(shapes.sampled(shape, shapes.LENGTH_S, 1))
            yield Case(f"{name} #{seed}", samples, onset, rate)
