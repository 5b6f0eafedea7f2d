"""The method `gcore`: gdb's own core, never trusted until verified."""

from collections.abc import Iterable

from memwatchdog.evidence.dump.access import find_gdb, require_attachable
from memwatchdog.evidence.dump.gdb import running_gdb
from memwatchdog.evidence.dump.verify import Truncated, verify_core
from memwatchdog.evidence.job import Estimate, Evidence, Job, Permission, Refused
from memwatchdog.model.mapping import Mapping
from memwatchdog.model.units import GIB, MIB, format_size
from memwatchdog.store.retention import used_bytes

_ATTACH_S = 0.05
_BYTES_PER_SECOND = GIB
_MAX_UNTOUCHED_SHARED_BYTES = 64 * MIB


def check(job: Job) -> Permission:
    find_gdb()
    require_attachable(job.procfs, job.key, for_gdb=True)
    return Permission()


def estimate(job: Job) -> Estimate:
    size, untouched_shared = _measure(job.procfs.smaps(job.pid))
    if untouched_shared > _MAX_UNTOUCHED_SHARED_BYTES:
        raise Refused(
            f"gdb would read {format_size(untouched_shared)} of shared memory that process "
            f"{job.pid} has not touched, and so add that much to its resident memory",
            "Use the method core, which reads only touched pages",
        )
    return Estimate(size, _ATTACH_S + size / _BYTES_PER_SECOND)


def _measure(mappings: Iterable[Mapping]) -> tuple[int, int]:
    """gdb writes all of a mapping that no file backs or that was written to, touched or not."""
    size, untouched_shared = MIB, 0
    for mapping in mappings:
        fileless = not mapping.inode or mapping.path.endswith(" (deleted)")
        written = mapping.anon_bytes or mapping.swap_bytes
        if (fileless or written) and mapping.flags.isdisjoint(("dd", "io")):
            size += mapping.size_bytes
            if mapping.perms[3] == "s":
                untouched_shared += mapping.size_bytes - mapping.rss_bytes - mapping.swap_bytes
    return size, untouched_shared


def take(job: Job) -> Evidence:
    expected = estimate(job)
    with job.workspace() as workspace:

        def show_progress() -> None:
            job.progress("Paused: gdb writes", used_bytes(workspace) / expected.size_bytes)

        job.progress("Starting gdb", None)
        no_symbols = ("--readnever", "-iex", "set auto-solib-add off")
        with running_gdb(job, workspace, *no_symbols) as gdb, gdb.attached():
            said = gdb.ask("dump-core core", show_progress)
        job.progress("Verifying", None)
        if "Failed to write" in said:
            raise Truncated("gdb could not write all of it")
        threads = verify_core(workspace / "core")
        size = (workspace / "core").stat().st_size
        job.progress("Saving", None)
        files = job.publish({"core.{}": workspace / "core"})
    detail = f"{format_size(size)}, {threads:,} thread{'s' * (threads > 1)}"
    return Evidence(files, gdb.pause_seconds, detail, core=files[0])
