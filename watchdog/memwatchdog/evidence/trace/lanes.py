"""The threads of a process, and the rings that their samples are written to.

Each thread has a small ring for releases, which must not be lost, and up to `_MAX_SAMPLED` have a
large one for allocations with their stacks. Inherited events need a pair for each CPU instead.
"""

import errno
import math
import os
import random
import resource
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from memwatchdog.evidence.memory import PAGE_BYTES
from memwatchdog.evidence.trace.perf import Perf, Ring
from memwatchdog.model.errors import CannotDo
from memwatchdog.model.units import KIB, MIB
from memwatchdog.probe.procfs import ProcFS, explained

MAX_THREADS = 4096
_MAX_SAMPLED = 16
_MAX_INHERITED_EVENTS = 1024
_MEMORY_BYTES = 32 * MIB
_MIN_MEMORY_BYTES = 64 * KIB
_IDLE_S = 15.0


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
        self._memory_bytes = _lockable_bytes(procfs)
        self._rings: dict[tuple[bool, int], Ring] = {}
        self._looked_at = -math.inf
        self._activity: dict[int, tuple[float, bytes]] = {}
        """When each thread was last seen to have run, and its scheduler counters."""
        self._running(self.threads())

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

    def open(self, *, stacks: bool, in_use: bool) -> list[Lane]:
        """Return where a probe must be opened. Rings that are `in_use` stay as they are.

        Raises MemoryError where rings cannot be locked.
        """
        threads = self.threads()
        if not in_use:
            self._replace(stacks, self._plan(stacks, threads))
        rings = {owner: ring for (kind, owner), ring in self._rings.items() if kind == stacks}
        if self.inherit:
            return [Lane(tid, cpu, ring) for tid in threads for cpu, ring in rings.items()]
        return [Lane(tid, None, ring) for tid, ring in rings.items()]

    def _plan(self, stacks: bool, threads: list[int]) -> dict[int, int]:
        """Return the size of ring for each thread or CPU. Threads that run get the memory."""
        memory = self._memory_bytes // (2 if stacks else 8)
        low, high = (16 * KIB, 4 * MIB) if stacks else (PAGE_BYTES, 512 * KIB)
        owners = list(self._cpus(threads)) if self.inherit else self._running(threads)
        if stacks:
            most = len(owners) if self.inherit else min(memory // (128 * KIB) or 1, _MAX_SAMPLED)
            self.sampled_share = min(1.0, most / max(len(owners), 1))
            owners = random.sample(owners, min(most, len(owners)))
        share = min(max(memory // max(len(owners), 1), low, PAGE_BYTES), high)
        idle = dict.fromkeys(() if stacks or self.inherit else threads, low)
        return idle | dict.fromkeys(owners, 1 << share.bit_length() - 1)

    def _replace(self, stacks: bool, sizes: dict[int, int]) -> None:
        for (kind, owner), ring in list(self._rings.items()):
            if kind == stacks and sizes.get(owner) != ring.size:
                self._rings.pop((kind, owner)).close()
        for owner in sizes.keys() - {owner for kind, owner in self._rings if kind == stacks}:
            try:
                self._rings[stacks, owner] = (
                    self._events.ring(0, sizes[owner], owner)
                    if self.inherit
                    else self._events.ring(owner, sizes[owner], births=not stacks)
                )
            except OSError as error:
                if error.errno in (errno.EPERM, errno.ENOMEM):
                    raise MemoryError from error
                if error.errno not in (errno.ESRCH, errno.ENODEV):
                    raise

    def _running(self, threads: list[int]) -> list[int]:
        """Return the threads that ran in the last while or, if none is known to, all of them."""
        now = time.monotonic()
        if len(threads) > 1 and now > self._looked_at + 0.1 + len(threads) / 500:
            before, self._looked_at, self._activity = self._activity, now, {}
            for tid in threads:
                ran_at, counters = before.get(tid, (now if before else -math.inf, b""))
                with suppress(CannotDo):
                    latest = self._procfs.read(self._pid, f"task/{tid}/schedstat")
                    changed = counters not in (latest, b"")
                    self._activity[tid] = now if changed else ran_at, latest
        ran_at_of = {tid: self._activity.get(tid, (now, b""))[0] for tid in threads}
        return [tid for tid in threads if ran_at_of[tid] > now - _IDLE_S] or threads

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


def _lockable_bytes(procfs: ProcFS) -> int:
    """A first guess, which `shrink` corrects."""
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    if os.geteuid() and limit != resource.RLIM_INFINITY:
        with suppress(OSError, ValueError):
            each_cpu = int((procfs.root / "sys/kernel/perf_event_mlock_kb").read_text()) * KIB
            return min(_MEMORY_BYTES, limit + each_cpu * (os.cpu_count() or 1))
    return _MEMORY_BYTES
