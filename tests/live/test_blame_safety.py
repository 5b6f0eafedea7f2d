"""Whatever becomes of the tracer, its probes stop. `benchmarks.blame_safety` measures the cost."""

from contextlib import closing

import psutil
import pytest

from memwatchdog.evidence.elf.code import Code, this_machine
from memwatchdog.evidence.elf.module import Modules
from memwatchdog.evidence.memory import Memory
from memwatchdog.evidence.trace import available_method, perf
from memwatchdog.evidence.trace.channels import find_channels
from memwatchdog.evidence.trace.rig import BURST_S, Rig
from memwatchdog.model.blame import Method
from memwatchdog.probe.procfs import ProcFS
from tests.support.blame import check_unharmed, needs, read_meter, start_case, tracing
from tests.support.tools import wait_for


def rig_and_free(specimen, method=Method.BREAKPOINTS):
    needs(method)
    procfs, machine = ProcFS(), this_machine()
    channel = find_channels(Code(Modules(procfs, Memory(specimen.pid)), machine))[0]
    access = available_method(specimen.pid, best=method)
    return Rig(procfs, specimen.pid, machine, access), channel.releases[0], access


def test_the_kernel_ends_a_burst_that_we_do_not(start):
    specimen = start_case("busy", start)
    rig, free, access = rig_and_free(specimen)
    with closing(rig):
        armed = rig.arm(free)
        ticks = read_meter(specimen).ticks
        wait_for(lambda: read_meter(specimen).ticks > ticks + 50)  # 25,000 calls or more.
        hits = sum(perf.hits_so_far(event.descriptor) for event in armed.events)
        assert 0 < hits <= BURST_S / access.hit_seconds
        assert len(rig.pump()) == hits
        assert not armed.intact


@pytest.mark.parametrize("method", [Method.BREAKPOINTS, Method.UPROBES])
def test_the_kernel_kills_a_frozen_holder_and_with_it_the_probes(start, method):
    specimen = start_case("short-threads", start)
    rig, free, _ = rig_and_free(specimen, method)
    rig.lanes.inherit = method is Method.BREAKPOINTS

    others = {child.pid for child in psutil.Process().children()}

    def holders():
        return [child for child in psutil.Process().children() if child.pid not in others]

    with closing(rig):
        armed = rig.arm(free)
        for holder in holders():  # On a loaded machine the lease may have run out already.
            holder.suspend()
        wait_for(lambda: not any(map(is_working, holders())))
        check_unharmed(specimen)
        rig.pump()
        assert not armed.intact


def test_a_killed_tracer_leaves_the_process_working_and_nothing_behind(start):
    needs(Method.BREAKPOINTS)
    specimen = start_case("short-threads", start)
    with tracing(specimen) as tracer:
        children = wait_for(tracer.children, what="probes that new threads inherit")
    check_unharmed(specimen)
    wait_for(lambda: not any(map(is_working, children)))


def is_working(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
