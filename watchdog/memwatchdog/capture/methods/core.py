"""The method `core`: a sparse ELF core of the touched pages, with the shortest pause.

The pages are copied while the process runs. Then it is stopped, just long enough to read its
registers, compare each page with its copy and write those that have changed.
"""

import errno
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import zstandard

from memwatchdog.evidence.dump import elfcore as elf
from memwatchdog.evidence.dump.access import require_attachable
from memwatchdog.evidence.dump.image import Image, Reader
from memwatchdog.evidence.dump.pages import Selection, select_pages
from memwatchdog.evidence.dump.ranges import Range, merge, subtract, total
from memwatchdog.evidence.dump.threads import paused
from memwatchdog.evidence.dump.verify import verify_core
from memwatchdog.evidence.job import Estimate, Evidence, Job, Permission
from memwatchdog.evidence.memory import Memory
from memwatchdog.model.errors import CannotDo
from memwatchdog.model.units import GIB, KIB, MIB, format_size
from memwatchdog.probe.procfs import explained

_STOP_S = 0.005
_BYTES_PER_SECOND = 4 * GIB
_TABLE_BYTES = 256 * KIB


def check(job: Job) -> Permission:
    _machine()
    require_attachable(job.procfs, job.key)
    return Permission()


def estimate(job: Job) -> Estimate:
    return _estimate(_plan(job))


def take(job: Job) -> Evidence:
    first = _plan(job)
    with job.workspace() as workspace:
        path = workspace / "core"
        try:
            with path.open("x+b", buffering=0) as file:
                pause_seconds = _write(job, Image(file.fileno()), first)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise job.no_room(_estimate(first).size_bytes) from None
            raise
        job.progress("Verifying", None)
        threads = verify_core(path)
        size = min(path.stat().st_size, path.stat().st_blocks * 512)
        detail = f"{format_size(size)}, {threads:,} thread{'s' * (threads > 1)}"
        files = {"core.{}": path}
        if job.compress and _compress(job, path, packed := workspace / "core.zst"):
            detail += f"; {format_size(packed.stat().st_size)} compressed"
            files = {"core.{}.zst": packed}
        elif job.compress:
            detail += "; not compressed, for lack of room"
        job.progress("Saving", None)
        published = job.publish(files)
        return Evidence(published, pause_seconds, detail, core=published[0])


def _machine() -> elf.Machine:
    if machine := elf.MACHINES.get(platform.machine()):
        return machine
    raise CannotDo(f"The method core does not know {platform.machine()}", "Use the method gcore")


def _plan(job: Job) -> list[Selection]:
    return select_pages(job.procfs, job.pid)


def _estimate(selections: list[Selection]) -> Estimate:
    size = total(_runs(selections))
    return Estimate(size + _TABLE_BYTES, _STOP_S + size / _BYTES_PER_SECOND)


def _runs(selections: list[Selection]) -> list[Range]:
    return merge(run for selection in selections for run in selection.runs)


def _write(job: Job, image: Image, first: list[Selection]) -> float:
    """Write the whole file, and return how long the process was stopped."""
    procfs, pid, room = job.procfs, job.pid, job.room_bytes()
    copied = _runs(first)
    image.reserve(first)
    step = _stepper(job, "Copying while it runs", total(copied))
    image.copy(copied, Memory(pid).read_into, step)
    with paused(job, _machine()) as pause, _forceful_reader(job) as read:
        final = select_pages(procfs, pid, pause.check)
        wanted = _runs(final)
        new = subtract(wanted, copied)
        if (needed := total(copied) + total(new) + _TABLE_BYTES) > room:
            raise job.no_room(needed)
        step = _stepper(job, "Paused: copying what changed", total(wanted), pause.check)
        image.reserve(final)
        image.copy(new, read, step)
        image.mend(subtract(wanted, new), read, step)
        status = procfs.status(pid)
        process = elf.process_note(pid, status, procfs.stat(pid).comm, procfs.arguments(pid))
        auxv = elf.note(elf.NT_AUXV, procfs.read(pid, "auxv"))
    image.erase(subtract(copied, wanted))  # Freed, or marked MADV_DONTDUMP, between the passes.
    threads = (elf.thread_notes(thread, int(status["PPid"])) for thread in pause.threads)
    notes = b"".join([process, auxv, elf.files_note(one.mapping for one in final), *threads])
    loads = [segment for selection in final for segment in image.segments(selection)]
    header, tables = elf.frame(_machine(), loads, notes, image.end)
    image.write(tables, image.end)
    image.write(header, 0)
    return pause.seconds


@contextmanager
def _forceful_reader(job: Job) -> Iterator[Reader]:
    """Also reads pages that were filled and then protected, which takes /proc/PID/mem.

    That would read a device too, so it serves only while the mappings hold still.
    """
    memory = Memory(job.pid)
    with explained(job.pid, "memory"):
        descriptor = os.open(job.procfs.path(job.pid, "mem"), os.O_RDONLY)

    def read(address: int, buffer: memoryview) -> int:
        with suppress(OSError):
            return memory.read_into(address, buffer) or os.preadv(descriptor, [buffer], address)
        return 0

    try:
        yield read
    finally:
        os.close(descriptor)


def _stepper(
    job: Job, stage: str, whole: int, check: Callable[[], None] = lambda: None
) -> Callable[[int], None]:
    done = shown = 0

    def step(size: int) -> None:
        nonlocal done, shown
        check()
        done += size
        if done > shown:
            job.progress(stage, done / whole)
            shown = done + whole // 100

    return step


def _compress(job: Job, source: Path, target: Path) -> bool:
    """Say whether the compressed copy fitted beside the core."""
    size, room = source.stat().st_size, job.room_bytes()
    step = _stepper(job, "Compressing", size)
    stream = zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj(size)
    try:
        with source.open("rb") as plain, target.open("xb") as packed:
            while (chunk := plain.read(MIB)) and packed.tell() + len(chunk) <= room:
                packed.write(stream.compress(chunk))
                step(len(chunk))
            if not chunk:
                packed.write(stream.flush())
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return False
    return not chunk
