"""The room that is left, on a made-up cgroup v2 tree: a pod with an app and a sidecar."""

import pytest

from memwatchdog.model.units import MIB
from memwatchdog.probe.headroom import Footprint, MemoryLimits


@pytest.fixture
def pod(tmp_path):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")

    def make(available_mib=8000, swap_mib=0, **cgroups):
        write("proc/self/mountinfo", f"30 20 0:26 / {tmp_path}/sys rw - cgroup2 cgroup2 rw")
        write("proc/self/cgroup", "0::/pod/sidecar")
        write("proc/7/cgroup", "0::/pod/app")
        machine = {"MemTotal": 16000, "MemAvailable": available_mib, "SwapFree": swap_mib}
        write("proc/meminfo", "\n".join(f"{key}: {mib << 10} kB" for key, mib in machine.items()))
        for name, files in cgroups.items():
            folder = "sys/pod" if name == "pod" else f"sys/pod/{name}"
            write(f"{folder}/memory.stat", f"inactive_file {files.pop('cache', 0) * MIB}")
            for file, mib in files.items():
                write(f"{folder}/memory.{file}", mib * MIB)
        limits = MemoryLimits(tmp_path / "proc", 7)
        return lambda *mib: (
            (tight := limits.too_tight_for(Footprint(*(one * MIB for one in mib)))) and tight.name
        )

    return make


def test_each_limit_is_charged_only_for_what_lands_in_it(pod):
    tight = pod(app={"max": 400, "current": 398}, sidecar={"max": 200, "current": 50})
    assert tight(100, 0) is None
    assert tight(145, 0) == "cgroup /pod/sidecar"
    assert tight(100, 1) == "cgroup /pod/app"


def test_a_shared_parent_is_charged_for_both(pod):
    tight = pod(pod={"max": 400, "current": 300})
    assert (tight(50, 0), tight(0, 50), tight(50, 50)) == (None, None, "cgroup /pod")


def test_file_cache_is_room_and_memory_high_is_a_limit(pod):
    assert pod(pod={"max": 400, "current": 400, "cache": 100})(50) is None
    assert pod(pod={"high": 340, "current": 400, "cache": 100})(50) == "cgroup /pod"


def test_swapped_pages_count_unless_others_can_take_their_place(pod):
    assert pod(app={"max": 400, "current": 398})(0, 0, 50) == "cgroup /pod/app"
    assert pod(swap_mib=100)(0, 0, 50) is None


def test_the_machine_is_a_limit_too(pod):
    assert pod(available_mib=150)(50) == "the machine"
