"""The threads of a process, and the rings that their samples are written to.

Each thread has a small ring for releases, which must not be lost, and up to `_MAX_SAMPLED` have a
large one for allocations with their stacks. Inherited events need a pair for each CPU instead.
"""

import errno
import os
import random
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from memwatchdog.evidence.trace.perf import Perf, Ring
from memwatchdog.model.errors import CannotDo
from memwatchdog.model.units import KIB, MIB
from memwatchdog.probe.procfs import ProcFS, explained

MAX_THREADS = 4096
_MAX_SAMPLED = 16
_MAX_INHERITED_EVENTS = 1024
_MEMORY_BYTES = 32 * MIB
_MIN_MEMORY_BYTES = 64 * KIB
_RECHOOSE_S = 1.0


class Lane(NamedTuple):
    tid: int
    cpu: int | None
    ring: Ring


class Lanes:
    def __init__(self, procfs: ProcFS, pid: int, events: Perf) -> None:
        self._procfs, self._pid, self._events = procfs, pid, events
        self.inherit = False
        self.sampled_share = 1.0
        """Of the running threads, those whose allocations are sampled."""
        self._memory_bytes = _MEMORY_BYTES
        self._rings: dict[tuple[bool, int], Ring] = {}
        self._sampled: list[int] = []
        self._chosen_at = 0.0
        self._activity: dict[int, bytes] = {}

    def __iter__(self) -> Iterator[Ring]:
        return iter(self._rings.values())

    def threads(self) -> list[int]:
        with explained(self._pid, "threads"):
            found = sorted(map(int, os.listdir(self._procfs.path(self._pid, "task"))))
        if len(found) > MAX_THREADS:
            raise CannotDo(
                f"Process {self._pid} has {len(found):,} threads; tracing takes {MAX_THREADS:,}",
                "Use --method census",
            )
        return found

    def _cpus(self, threads: list[int]) -> set[int]:
        cpus: set[int] = set()
        for tid in threads:
            with suppress(OSError):
                cpus |= os.sched_getaffinity(tid)
        return cpus

    def can_inherit(self) -> bool:
        threads = self.threads()
        return len(threads) * len(self._cpus(threads)) <= _MAX_INHERITED_EVENTS

    def open(self, *, stacks: bool) -> list[Lane]:
        """Return where a probe must be opened. Raises MemoryError where rings cannot be locked."""
        threads = self.threads()
        if self.inherit:
            cpus = self._cpus(threads)
            rings = self._keep(stacks, cpus)
            return [Lane(tid, cpu, rings[cpu]) for tid in threads for cpu in rings]
        rings = self._keep(stacks, set(self._choose(threads) if stacks else threads))
        return [Lane(tid, None, ring) for tid, ring in rings.items()]

    def _keep(self, stacks: bool, owners: set[int]) -> dict[int, Ring]:
        for key in [key for key in self._rings if key[0] == stacks and key[1] not in owners]:
            self._rings.pop(key).close()
        share = self._memory_bytes // (2 if stacks else 8) // max(len(owners), 1)
        low, high = (16 * KIB, 4 * MIB) if stacks else (4 * KIB, 512 * KIB)
        size = max(1 << min(max(share, low), high).bit_length() - 1, os.sysconf("SC_PAGE_SIZE"))
        for owner in owners - {owner for kind, owner in self._rings if kind == stacks}:
            try:
                self._rings[stacks, owner] = (
                    self._events.ring(0, size, owner)
                    if self.inherit
                    else self._events.ring(owner, size, births=not stacks)
                )
            except OSError as error:
                if error.errno in (errno.EPERM, errno.ENOMEM):
                    raise MemoryError from error
                if error.errno not in (errno.ESRCH, errno.ENODEV):
                    raise
        return {owner: ring for (kind, owner), ring in self._rings.items() if kind == stacks}

    def _choose(self, threads: list[int]) -> list[int]:
        """Of many threads, take some of those that ran lately."""
        if len(threads) <= _MAX_SAMPLED:
            self.sampled_share = 1.0
            return threads
        if time.monotonic() - self._chosen_at > _RECHOOSE_S:
            before, self._activity = self._activity, {}
            for tid in threads:
                with suppress(CannotDo):
                    self._activity[tid] = self._procfs.read(self._pid, f"task/{tid}/schedstat")
            ran = {tid for tid in threads if self._activity.get(tid) != before.get(tid, b"")}
            shuffled = random.sample(threads, len(threads))
            self._sampled = sorted(shuffled, key=lambda tid: tid not in ran)[:_MAX_SAMPLED]
            self.sampled_share = min(1.0, _MAX_SAMPLED / max(len(ran), 1))
            self._chosen_at = time.monotonic()
        return self._sampled

    def shrink(self) -> None:
        """A user may lock little memory, and that is shared with their other perf tools."""
        self.close()
        self._memory_bytes //= 2
        if self._memory_bytes < _MIN_MEMORY_BYTES:
            raise CannotDo(
                f"Too little memory can be locked to trace the threads of process {self._pid}",
                "Raise `ulimit -l` or kernel.perf_event_mlock_kb, or grant CAP_IPC_LOCK",
            )

    def close(self) -> None:
        while self._rings:
            self._rings.popitem()[1].close()
