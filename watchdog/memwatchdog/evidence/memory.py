"""Reads another process's memory without stopping it."""

import ctypes
import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from memwatchdog.evidence.pagemap import Pagemap
from memwatchdog.evidence.proc_mem import ProcMem, shares_pages
from memwatchdog.model.errors import CannotDo, ProcessGone
from memwatchdog.probe.procfs import ProcFS

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_MAX_IOVECS = 1024
_ADDRESS_LIMIT = 2**63

_readv = ctypes.CDLL(None, use_errno=True).process_vm_readv
_readv.restype = ctypes.c_ssize_t
_VECTORS = (ctypes.c_void_p, ctypes.c_ulong)
_readv.argtypes = (ctypes.c_int, *_VECTORS, *_VECTORS, ctypes.c_ulong)


class Memory:
    """A read comes back short where the memory ends, is unreadable, or belongs to a device.

    Raises ProcessGone, or CannotDo without ptrace permission.
    """

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.thread = pid
        """The one that is read through: another, once the main thread is found to have exited."""
        self._proc_mem: ProcMem | None = None
        self._has_chosen = False

    def read(self, address: int, size: int) -> bytes:
        buffer = bytearray(max(size, 0))
        return bytes(memoryview(buffer)[: self.read_into(address, buffer)])

    def read_into(self, address: int, buffer: bytearray | memoryview) -> int:
        """Fill `buffer` from `address`, and return how many bytes arrived."""
        if not len(buffer) or not 0 <= address < _ADDRESS_LIMIT:
            return 0
        return self._read([address, len(buffer)], buffer)

    def word(self, address: int) -> int | None:
        data = self.read(address, 8)
        return int.from_bytes(data, "little") if len(data) == 8 else None

    def string(self, address: int, max_bytes: int = 1024) -> bytes | None:
        text, end, _ = self.read(address, max_bytes).partition(b"\0")
        return text if end else None

    def gather(self, addresses: Sequence[int], size: int) -> bytearray:
        """Return `size` bytes from each address, end to end, with zeros for what is unreadable."""
        result = bytearray(len(addresses) * size)
        done = 0
        while done < len(addresses):
            batch = addresses[done : done + _MAX_IOVECS]
            vectors = [size] * (2 * len(batch))
            vectors[::2] = batch
            window = memoryview(result)[done * size : (done + len(batch)) * size]
            whole = self._read(vectors, window) // size
            done += whole + (whole < len(batch))
        return result

    def choose_how_to_read(self) -> None:
        """The first read does this, and it walks all the page tables. Do it before a pause."""
        with suppress(OSError):
            self._proc_mem = ProcMem(self.pid) if shares_pages(self.pid) else None
        self._has_chosen = True  # Only now, since other threads may be reading.

    def _read(self, vectors: list[int], buffer: bytearray | memoryview) -> int:
        if not self._has_chosen:
            self.choose_how_to_read()
        if self._proc_mem:
            return self._proc_mem.read(vectors, memoryview(buffer).cast("B"))
        start = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
        local = (ctypes.c_uint64 * 2)(start, len(buffer))
        remote = (ctypes.c_uint64 * len(vectors))(*vectors)
        thread = self.thread
        count: int = _readv(thread, local, 1, remote, len(vectors) // 2, 0)
        if count >= 0:
            return count
        code = ctypes.get_errno()
        if code == errno.ESRCH:
            self._change_thread(thread)
            return self._read(vectors, buffer)
        if code in (errno.EPERM, errno.EACCES, errno.ENOSYS):
            self._proc_mem = self._open_instead()
            return self._read(vectors, buffer)
        return 0

    def _change_thread(self, failed: int) -> None:
        if (thread := ProcFS().live_thread(self.pid)) == failed:
            raise ProcessGone(self.pid)
        self.thread = thread

    def _open(self, name: str) -> int:
        return os.open(f"/proc/{ProcFS().live_thread(self.pid)}/{name}", os.O_RDONLY)

    def _open_instead(self) -> ProcMem:
        """Some seccomp profiles forbid process_vm_readv, yet leave /proc/PID/mem."""
        try:
            return ProcMem(self.pid)
        except (FileNotFoundError, ProcessLookupError):
            raise ProcessGone(self.pid) from None
        except PermissionError:
            raise CannotDo(
                f"No permission to read the memory of process {self.pid}",
                "Run with CAP_SYS_PTRACE, or as its user with kernel.yama.ptrace_scope=0; a "
                "seccomp filter must allow process_vm_readv (under systemd, the grant tracing)",
            ) from None

    def touched(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Yield the runs of a range that are resident or swapped; all of it if that is hidden.

        Reading the rest would only make the kernel build page tables for zeros.
        """
        try:
            descriptor = self._open("pagemap")
        except OSError:
            yield start, end
            return
        try:
            for low, high in Pagemap(descriptor).runs(start & -PAGE_BYTES, -(-end & -PAGE_BYTES)):
                yield max(low, start), min(high, end)
        except ProcessLookupError:
            raise ProcessGone(self.pid) from None
        finally:
            os.close(descriptor)
