"""Whether live memory grows, measured apart from the tracing."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from memwatchdog.evidence.allocators.glibc.census import count
from memwatchdog.evidence.allocators.glibc.walk import Heap
from memwatchdog.model.errors import CannotDo, ProcessGone
from memwatchdog.model.units import KIB
from memwatchdog.probe.procfs import ProcFS

WALK_INTERVAL_S = 0.5
_WINDOWS = 4
_MAX_READINGS = 100
_MIN_INTERVAL_S = 0.2
_CPU_SHARE = 0.05
_BRIEF_S = 0.04
_SETTLING = 0.1
_MIN_CLEAR_BYTES = 16 * KIB


class Trend(NamedTuple):
    bytes_per_second: float = 0.0
    seconds: float = 0.0
    noise_bytes: float = 0.0
    """How far readings usually stray from the line."""
    rising: bool = False
    """Every floor is well above the one before: neither a step, nor a fill that has ended."""

    @property
    def grown_bytes(self) -> float:
        return self.bytes_per_second * self.seconds

    @property
    def is_clear(self) -> bool:
        return self.rising and self.grown_bytes > max(6 * self.noise_bytes, _MIN_CLEAR_BYTES)

    @property
    def is_striking(self) -> bool:
        """Clear even for one size class of hundreds, among which some always wander upward."""
        return self.is_clear and self.grown_bytes > 12 * self.noise_bytes

    def rules_out(self, kept_bytes: float) -> bool:
        """Say whether so much cannot have been added to what there was."""
        return bool(self.seconds) and max(self.grown_bytes, 0) + self.noise_bytes < kept_bytes / 3


def trend(points: Sequence[tuple[float, int]]) -> Trend:
    """Cut the readings into windows, and follow the lower quartile of each: peaks are no leak."""
    if len(points) < _WINDOWS:
        return Trend()
    seconds = points[-1][0] - points[0][0]
    points = points[min(int(len(points) * _SETTLING), len(points) - _WINDOWS) :]
    cuts = [len(points) * n // _WINDOWS for n in range(_WINDOWS + 1)]
    windows = [points[low:high] for low, high in pairwise(cuts)]
    floors = [
        (window[len(window) // 4][0], sorted(value for _, value in window)[len(window) // 4])
        for window in windows
    ]
    slopes = [(v1 - v0) / (t1 - t0) for (t0, v0), (t1, v1) in pairwise(floors)]
    slope = (floors[-1][1] - floors[0][1]) / (floors[-1][0] - floors[0][0])
    rising = min(slopes) > max(slope, 0) / 4
    residuals = sorted(value - slope * moment for moment, value in points)
    trim = len(residuals) // 10
    return Trend(slope, seconds, (residuals[~trim] - residuals[trim]) / 2.5, rising)


class _HeapReading(NamedTuple):
    time: float
    in_use_bytes: int
    free_bytes: int
    classes: Counter[int]


class _TooSlow(Exception):
    pass


class Growth:
    """Follows the kernel's counters and, where it is glibc's, the heap."""

    def __init__(self, procfs: ProcFS, pid: int, heap: Heap | None, duration_s: float) -> None:
        self._procfs, self._pid, self.heap = procfs, pid, heap
        self.trouble: str | None = None
        """Why the heap could not be followed."""
        self.walk_interval_s = WALK_INTERVAL_S
        """Each read takes the process's mmap lock, and we may be preempted while we hold it."""
        self._interval_s = _MIN_INTERVAL_S
        self._longest_walk_s = duration_s / 8
        self._counters: list[tuple[float, int, int]] = []
        self._readings: list[_HeapReading] = []
        self._next_counters = self._next_walk = 0.0

    def sample(self, pause: Callable[[], None]) -> None:
        """Take the readings that are due, calling `pause` every few milliseconds."""
        now = time.monotonic()
        if now >= self._next_counters:
            self._next_counters = now + self._interval_s
            status = self._procfs.status(self._pid)
            if "VmSize" not in status:
                raise ProcessGone(self._pid)
            virtual, *held = (
                int(status.get(name, "0").split()[0]) * KIB
                for name in ("VmSize", "RssAnon", "RssShmem", "VmSwap")
            )
            self._counters.append((now, sum(held), virtual))
            if len(self._counters) > _MAX_READINGS:
                self._thin()
        if self.heap and now >= self._next_walk:
            self._walk(self.heap, pause)

    def _thin(self) -> None:
        """Keep the readings few, and evenly spaced, however long the run."""
        self._interval_s *= 2
        del self._counters[1::2]
        if len(self._readings) > _MAX_READINGS // 2:
            del self._readings[1::2]

    def _walk(self, heap: Heap, pause: Callable[[], None]) -> None:
        started, cpu = time.monotonic(), time.process_time()

        def check() -> None:
            pause()
            if time.monotonic() - started > 4 * self._longest_walk_s:
                raise _TooSlow
            if time.process_time() - cpu > self._longest_walk_s:
                raise _TooSlow

        heap.pause = check
        try:
            totals = count(heap)
        except _TooSlow:
            self.trouble = "The heap is too large to follow in this time; give a longer --duration."
            self.heap = None
        except ProcessGone:
            raise
        except CannotDo as error:
            self.trouble = f"{error.cause}."
        else:
            classes = totals.class_bytes
            self._readings.append(
                _HeapReading(started, totals.in_use_bytes, totals.free_bytes, classes)
            )
        finally:
            heap.pause = pause
        cpu_s, wall_s = time.process_time() - cpu, time.monotonic() - started
        thrifty_s = min(cpu_s / _CPU_SHARE, self._longest_walk_s)
        tracing_s = 2.5 * wall_s * (cpu_s > _BRIEF_S)  # Little is traced during a long walk.
        gentle_s = self.walk_interval_s * self.follows_heap
        self._next_walk = started + max(self._interval_s, thrifty_s, tracing_s, gentle_s)

    @property
    def follows_heap(self) -> bool:
        return self.heap is not None and len(self._readings) >= _WINDOWS

    @property
    def is_mostly_heap(self) -> bool:
        if not self.follows_heap:
            return False
        last = self._readings[-1]
        return last.in_use_bytes + last.free_bytes > self._counters[-1][1] / 2

    @property
    def creep_bytes(self) -> float:
        """How far the kernel's counters drift in a healthy process of this size."""
        return min(self._counters[-1][1] / 400, 256 * KIB)

    def resident(self) -> Trend:
        return trend([(moment, held) for moment, held, _ in self._counters])

    def virtual(self) -> Trend:
        return trend([(moment, size) for moment, _, size in self._counters])

    def in_use(self, classes: Collection[int] | None = None) -> Trend:
        """Of glibc's heap, or of some of its size classes."""
        if classes is None:
            return self._of_heap(lambda reading: reading.in_use_bytes)
        return self._of_heap(lambda reading: sum(map(reading.classes.__getitem__, classes)))

    def heap_size(self) -> Trend:
        return self._of_heap(lambda reading: reading.in_use_bytes + reading.free_bytes)

    def fragmentation(self, kept_per_second: float) -> Trend | None:
        """Return the heap's growth, if what is in use and kept accounts for next to none of it."""
        size, used, resident = self.heap_size(), self.in_use(), self.resident()
        grows = size.is_clear or (resident.is_clear and size.grown_bytes > resident.grown_bytes / 2)
        is_flat = used.grown_bytes < size.grown_bytes * (0.1 if used.rising else 0.3)
        return size if grows and is_flat and kept_per_second < size.bytes_per_second / 10 else None

    def overall(self) -> float | None:
        """Return the bytes a second by which the process clearly grows, if it does."""
        used, resident = self.in_use(), self.resident()
        inside = used.bytes_per_second * used.is_clear
        outside = resident.bytes_per_second - max(self.heap_size().bytes_per_second, inside)
        return inside + outside * (resident.is_clear and outside > inside) or None

    def growing_classes(self) -> dict[int, Trend]:
        """Return the size classes that clearly grow, fastest first."""
        grown = self._readings[-1].classes - self._readings[0].classes if self._readings else None
        trends = {name: self.in_use([name]) for name, _ in grown.most_common(8)} if grown else {}
        return {name: found for name, found in trends.items() if found.is_striking}

    def _of_heap(self, measure: Callable[[_HeapReading], int]) -> Trend:
        readings = self._readings if self.follows_heap else []
        return trend([(reading.time, measure(reading)) for reading in readings])
