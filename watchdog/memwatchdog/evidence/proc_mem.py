"""Reads through /proc/PID/mem, which leaves shared what a forked process shares.

process_vm_readv is twice as quick. But it pins the pages that it reads, and from Linux 5.19 the
kernel first gives the process its own copy of each. Reading a worker would then cost it as much
memory as it has inherited.
"""

import os
import weakref
from bisect import bisect_right
from functools import cache

from memwatchdog.evidence.ranges import merge
from memwatchdog.model.errors import ProcessGone
from memwatchdog.model.mapping import Region
from memwatchdog.model.regions import place
from memwatchdog.model.units import MIB
from memwatchdog.probe.machine import field, read_small
from memwatchdog.probe.procfs import ProcFS

_LITTLE_BYTES = MIB
"""To lose the sharing of so little is no harm."""


@cache
def shares_pages(pid: int) -> bool:
    """Say whether the process has anonymous pages in common with a parent or a child."""
    procfs = ProcFS()
    totals = read_small(procfs.path(procfs.live_thread(pid), "smaps_rollup"))
    whole, own = field(totals, b"Anonymous"), field(totals, b"Pss_Anon")
    return whole is not None and own is not None and whole - own > _LITTLE_BYTES


class ProcMem:
    """The kernel would read a device's registers through it too, so those mappings are skipped."""

    def __init__(self, pid: int) -> None:
        """Raises OSError where it may not be opened."""
        procfs, self._pid = ProcFS(), pid
        self._descriptor = os.open(procfs.path(procfs.live_thread(pid), "mem"), os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        placed = place(procfs.maps(pid))
        devices = ((one.start, one.end) for one, region, _ in placed if region is Region.DEVICE)
        self._edges = [edge for extent in merge(devices) for edge in extent]

    def read(self, vectors: list[int], buffer: memoryview) -> int:
        """`vectors` has an address and a size for each piece. It stops at the first short one."""
        done = 0
        for address, size in zip(vectors[::2], vectors[1::2], strict=True):
            done += (count := self._read_piece(address, buffer[done : done + size]))
            if count < size:
                break
        return done

    def _read_piece(self, address: int, buffer: memoryview) -> int:
        if (edge := bisect_right(self._edges, address)) % 2:
            return 0
        room = self._edges[edge] - address if edge < len(self._edges) else len(buffer)
        try:
            count = os.preadv(self._descriptor, [buffer[:room]], address)
        except (OSError, OverflowError):
            return 0
        if not count:  # The memory that was opened is gone: it exited, or ran another program.
            raise ProcessGone(self._pid)
        return count
