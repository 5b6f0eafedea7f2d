"""The readings taken less often than the counters: threads, descriptors, limits, GPU memory."""

import os
import re
import time
from collections.abc import Callable, Hashable
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from memwatchdog.model.errors import CannotDo
from memwatchdog.model.sample import Sample, Signal
from memwatchdog.model.status import Vitals
from memwatchdog.model.text import printable
from memwatchdog.model.verdict import Limit
from memwatchdog.probe import cgroups, machine
from memwatchdog.probe.cgroups import Cgroup, Cgroups
from memwatchdog.probe.gpu import GpuReader
from memwatchdog.probe.procfs import ProcFS, Stat

_T = TypeVar("_T")
_MAX_DESCRIPTORS_LISTED = 2**20
_OPEN_FILES = re.compile(rb"Max open files +(\d{1,20}) ")


class Surroundings(NamedTuple):
    """What seldom changes, and costs half of a checkup to read."""

    lineage: list[Cgroup]
    max_open_files: int | None


class Checkup(NamedTuple):
    stat: Stat
    surroundings: Surroundings
    vitals: Vitals
    limits: list[Limit]
    cgroup: Cgroup | None
    oom_kills: int | None
    """The cgroup's count so far."""


class VitalsReader:
    """For worker threads: these reads can block."""

    def __init__(self, procfs: ProcFS, fresh_s: float, gpu: GpuReader | None) -> None:
        self._procfs, self._fresh_s, self.gpu = procfs, fresh_s, gpu
        self._cgroups = Cgroups(procfs.root)
        self._own_cgroup = self._cgroups.lineage("self")[:1]
        self._shared: dict[Hashable, Any] = {}
        self._shared_until = 0.0
        self._v1_caches: dict[Cgroup, tuple[int, int, int]] = {}

    def read(
        self, pid: int, latest: Sample, limit_bytes: int | None, known: Surroundings | None = None
    ) -> Checkup:
        if (now := time.monotonic()) > self._shared_until:
            self._shared, self._shared_until = {}, now + self._fresh_s
        stat = self._procfs.stat(pid)
        lineage, max_open_files = known = known or self._surroundings(pid)
        own = lineage[0] if lineage else None
        limits = self._memory_limits(lineage, latest)
        if limit_bytes:
            limits.insert(0, Limit(Signal.MEMORY, "configured limit", limit_bytes))
        nearest = min(limits, key=lambda one: one.capacity - one.used_by_others, default=None)
        descriptors = self._descriptors(pid)
        if most := self._once(machine.read_max_map_count, self._procfs.root):
            limits.append(Limit(Signal.MAPPINGS, "vm.max_map_count", most))
        if max_open_files:
            limits.append(Limit(Signal.DESCRIPTORS, "open files limit", max_open_files))
        gpu_bytes = self.gpu.used_bytes(pid) if self.gpu else None
        kernel_bytes = self._kernel_bytes(pid, own) if own else None
        if nearest and kernel_bytes is not None:
            others = nearest.used_by_others + (latest.memory_bytes or 0) - kernel_bytes
            if nearest.source != "configured limit":
                limits.append(Limit(Signal.KERNEL, nearest.source, nearest.capacity, others))
        if self.gpu and gpu_bytes is not None:
            limits += self.gpu.limits(pid)
        vitals = Vitals(stat.threads, descriptors, kernel_bytes, gpu_bytes, nearest)
        oom_kills = own and self._once(cgroups.read_oom_kills, own)
        return Checkup(stat, known, vitals, limits, own, oom_kills)

    def _surroundings(self, pid: int) -> Surroundings:
        open_files = _OPEN_FILES.search(machine.read_small(self._procfs.path(pid, "limits")))
        return Surroundings(self._cgroups.lineage(pid), int(open_files[1]) if open_files else None)

    def _once(self, read: Callable[[Any], _T], subject: Hashable) -> _T:
        """Share a reading of the machine or a cgroup among the processes of one round."""
        shared = self._shared
        if (read, subject) not in shared:
            shared[read, subject] = read(subject)
        result: _T = shared[read, subject]
        return result

    def _memory_limits(self, lineage: list[Cgroup], latest: Sample) -> list[Limit]:
        """Swap that is still free counts as room: the process lives until that is gone too."""
        memory = self._once(machine.read_memory, self._procfs.root)
        swap_free = memory.swap_free_bytes if memory else 0
        own_bytes = latest.memory_bytes or 0
        resident = own_bytes - (latest.swap_bytes or 0)

        def limit(source: str, capacity: int, held: int, swap_room: int) -> Limit:
            others = max(held, resident) - own_bytes - swap_room
            return Limit(Signal.MEMORY, source, capacity, others)

        limits = []
        for cgroup in lineage:
            if found := self._once(cgroups.read_limit, cgroup):
                room = swap_free if found.swap_room_bytes is None else found.swap_room_bytes
                source = f"cgroup {printable(cgroup.name)}"
                limits.append(limit(source, *found[:2], min(room, swap_free)))
        if memory:
            held = memory.total_bytes - memory.available_bytes
            limits.append(limit("machine memory", memory.total_bytes, held, swap_free))
        return limits

    def _descriptors(self, pid: int) -> int | None:
        path = self._procfs.path(pid, "fd")
        try:
            if count := os.stat(path).st_size:  # From Linux 6.2, the size is the count.
                return count
            with os.scandir(path) as entries:
                return sum(1 for _ in islice(entries, _MAX_DESCRIPTORS_LISTED))
        except OSError:
            return None

    def _kernel_bytes(self, pid: int, cgroup: Cgroup) -> int | None:
        """Kernel memory is charged to a cgroup; its largest member answers for it.

        A cgroup that we are in too is a login session or a container of many things, and no one
        process's. Page tables are left out, or each large leak would be reported twice.
        """
        if [cgroup] == self._own_cgroup or self._once(self._largest_member, cgroup) != pid:
            return None
        if (charged := self._once(self._read_kernel, cgroup)) is None:
            return None
        page_tables = machine.field(self._procfs.read(pid, "status"), b"VmPTE") or 0
        return max(charged - page_tables, 0)

    def _largest_member(self, cgroup: Cgroup) -> int | None:
        def size(pid: int) -> int:
            try:
                return self._procfs.stat(pid).rss_pages
            except CannotDo:
                return -1

        return max(cgroups.read_members(cgroup), key=size, default=None)

    def _read_kernel(self, cgroup: Cgroup) -> int | None:
        """v1 counts cached inodes too, so what moves with the machine's caches is taken off."""
        charged = cgroups.read_kernel_bytes(cgroup)
        memory = self._once(machine.read_memory, self._procfs.root)
        if cgroup.version == 2 or charged is None or memory is None:
            return charged
        slab = memory.reclaimable_slab_bytes
        was_charged, was_slab, cached = self._v1_caches.pop(cgroup, (charged, slab, 0))
        moved = sorted((0, charged - was_charged, slab - was_slab))[1]  # The lesser, if they agree.
        cached = max(cached + moved, 0)
        self._v1_caches[cgroup] = charged, slab, cached
        if len(self._v1_caches) > 4096:
            del self._v1_caches[next(iter(self._v1_caches))]
        return charged - cached
