"""Reads a process's memory into a caller's buffer."""

import ctypes
import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from memwatchdog.evidence.dump.image import Reader
from memwatchdog.model.errors import ProcessGone
from memwatchdog.probe.procfs import ProcFS, explained

_Vector = ctypes.c_size_t * 2
_readv = ctypes.CDLL(None, use_errno=True).process_vm_readv
_readv.argtypes = [ctypes.c_int, *[ctypes.c_void_p, ctypes.c_ulong] * 2, ctypes.c_ulong]
_readv.restype = ctypes.c_ssize_t


@contextmanager
def reader(procfs: ProcFS, pid: int, *, stopped: bool) -> Iterator[Reader]:
    """process_vm_readv is quick and never touches a device, even one mapped a moment ago.

    /proc/PID/mem would, so it serves only while the mappings hold still: for pages that were
    filled and then protected, and where process_vm_readv is missing.
    """
    with explained(pid, "memory"):
        mem = os.open(procfs.path(pid, "mem"), os.O_RDONLY)

    def read(address: int, buffer: memoryview) -> int:
        ours = _Vector(ctypes.addressof(ctypes.c_char.from_buffer(buffer)), len(buffer))
        count: int = _readv(pid, ours, 1, _Vector(address, len(buffer)), 1, 0)
        if count > 0:
            return count
        if ctypes.get_errno() == errno.ESRCH:
            raise ProcessGone(pid)
        if stopped:
            with suppress(OSError):
                return os.preadv(mem, [buffer], address)
        return 0

    try:
        yield read
    finally:
        os.close(mem)
