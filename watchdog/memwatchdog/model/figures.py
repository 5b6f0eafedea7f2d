"""What one run of `check` measured, and how it compares with another."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from memwatchdog.model.layout import Growth
from memwatchdog.model.mapping import Region
from memwatchdog.model.units import format_size


@dataclass(frozen=True, slots=True, kw_only=True)
class RunFigures:
    """Of the whole service, with each shared page once. `check --save` stores these fields."""

    format: Literal[1] = 1
    name: str
    duration_seconds: float
    peak_bytes: int
    peak_noise_bytes: int
    settled_bytes: int
    settled_noise_bytes: int
    slope_bytes_per_second: float
    """Of the settled part of the run."""
    regions: dict[Region, int]
    libraries: dict[str, int]
    """Each library's own mappings. What it takes from malloc is in the heap."""
    series: tuple[tuple[float, int], ...]
    """Seconds from the start, and bytes."""


class Change(NamedTuple):
    """One figure in two runs."""

    name: str
    baseline_bytes: int
    bytes: int
    allowed_bytes: int
    noise_bytes: int

    @property
    def increase_bytes(self) -> int:
        return self.bytes - self.baseline_bytes

    @property
    def is_regression(self) -> bool:
        return self.increase_bytes > max(self.allowed_bytes, self.noise_bytes)

    @property
    def is_lost_in_noise(self) -> bool:
        return self.allowed_bytes < self.increase_bytes <= self.noise_bytes

    def describe_increase(self) -> str:
        """Return "+18 MiB (+15%)"."""
        share = self.increase_bytes / self.baseline_bytes
        return f"{format_size(self.increase_bytes, signed=True)} ({round(100 * share):+}%)"


@dataclass(frozen=True, slots=True)
class Comparison:
    baseline: RunFigures
    run: RunFigures
    peak: Change
    settled: Change
    where: Growth
    """The regions and libraries that account for the difference in settled memory."""
    doubts: tuple[str, ...]
    """Sentences on why the runs may not be comparable."""

    @property
    def changes(self) -> tuple[Change, Change]:
        return self.settled, self.peak
