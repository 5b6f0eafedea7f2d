"""The method `blame`: the libraries and call stacks that keep memory."""

from memwatchdog.evidence.job import Estimate, Evidence, Job, Permission
from memwatchdog.model.blame import Method
from memwatchdog.model.incident import BlamedLibrary
from memwatchdog.model.units import KIB, MIB
from memwatchdog.probe.headroom import Footprint
from memwatchdog.store import findings, incidents

_FILE_BYTES = 64 * KIB
_OWN_BYTES = 40 * MIB
"""The recorded events, the unwind tables and a census's buffers, for a small program."""


def check(job: Job) -> Permission:
    from memwatchdog.evidence.trace import available_method

    job.procfs.require(job.key)
    access = available_method(job.pid)
    remedy = access.better and access.better.rstrip(".")
    if access.method is Method.CENSUS:
        detail = "No tracing: only the heap census, which gives no stacks"
        return Permission(detail, remedy, is_limited=True)
    how = "hardware breakpoints" if access.method is Method.BREAKPOINTS else "uprobes"
    return Permission(f"Traces allocations with {how}", remedy)


def estimate(job: Job) -> Estimate:
    size = _FILE_BYTES if job.incident else 0  # The command writes only where it is told to.
    return Estimate(size, 0.0, Footprint(_OWN_BYTES))


def take(job: Job) -> Evidence:
    from memwatchdog.capture.blame import blame

    assert job.incident
    found = blame(job.procfs, job.key, job.incident.policy.blame_duration_s, job.progress)
    files = findings.write_blame(job.folder / incidents.BLAME, found)
    blamed = tuple(BlamedLibrary(c.library, c.bytes_per_second, c.function) for c in found.culprits)
    return Evidence(files, 0.0, found.summary, blamed=blamed)
