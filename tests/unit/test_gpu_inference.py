"""Who keeps GPU memory, on simulated programs of which a part of the allocations is seen."""

import math
import random
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memwatchdog.evidence.gpu.inference import find_keepers
from memwatchdog.evidence.gpu.ledger import GpuSite, Ledger, ReleaseSite
from memwatchdog.evidence.gpu.sizes import Call, described_image
from memwatchdog.evidence.trace.events import CallSite

RUN_S, SEEN = 27, 0.4


class Source(NamedTuple):
    library: str
    per_second: float
    life_s: float = math.inf
    lost_share: float = 0.0
    ends_s: float = RUN_S


def simulate(sources, seed=0):
    rng, ledger, timed = random.Random(seed), Ledger(), []
    ledger.open(0).end = RUN_S
    for number, source in enumerate(sources):
        call = CallSite("cuMemAlloc", source.library, (), None, "cuMemAlloc", number, number)
        site = ledger.sites[number] = GpuSite(number, call)
        place = ledger.release_sites[number] = ReleaseSite(source.library)
        ledger.requested(site, 1000)
        ledger.exposure_s[number, 1] = SEEN * RUN_S
        first = -int(min(source.life_s, 200) * source.per_second)
        for serial in range(first, int(source.ends_s * source.per_second)):
            born, handle = serial / source.per_second, (number, serial)
            if born >= 0 and rng.random() < SEEN:
                site.calls[number, 1] += 1
                timed.append((born, ledger.allocated, 1, site, handle))
            if 0 <= born + source.life_s < RUN_S and rng.random() >= source.lost_share:
                timed.append((born + source.life_s, ledger.counted, handle, -1, place))
    for time, record, *fields in sorted(timed, key=lambda each: each[0]):
        record(time, *fields)
    return {one.site.number: one for one in find_keepers(ledger).keepers}


@given(
    life_s=st.floats(0.001, 150),
    library=st.sampled_from(["libdecoy.so", "libleak.so"]),
    seed=st.integers(),
)
def test_a_leak_is_told_from_a_queue_of_any_length(life_s, library, seed):
    decoy = Source(library, 100, life_s)
    assert not simulate([decoy], seed)
    kept = simulate([decoy, Source("libleak.so", 10)], seed)
    assert list(kept) == [1]
    assert kept[1].bytes_per_second == pytest.approx(10_000, rel=0.3)


def test_a_queue_as_slow_as_the_leak_is_told_by_who_releases():
    assert list(simulate([Source("libqueue.so", 10, 60), Source("libleak.so", 10)])) == [1]
    assert not simulate([Source("libone.so", 10, 60), Source("libone.so", 10)])


def test_a_site_that_loses_some_of_its_blocks_keeps_that_share():
    (keeper,) = simulate([Source("libleak.so", 100, 0.001, lost_share=0.1)]).values()
    assert keeper.bytes_per_second == pytest.approx(10_000, rel=0.25)


def test_a_model_that_was_loaded_and_stays_is_no_leak():
    assert not simulate([Source("libmodel.so", 50, ends_s=4)])


def test_an_images_size_is_from_the_extents_that_its_kind_has():
    rgba_float = (0x10B5).to_bytes(4, "little") + (0x10DE).to_bytes(4, "little")
    sizes = {}
    for kind in (0x10F1, 0x10F2, 0x10F3, 0x10F4):
        described = b"".join(n.to_bytes(8, "little") for n in (kind, 2, 3, 5, 7))
        memory = {1: rgba_float, 2: described}
        sizes[kind] = (
            described_image(0)(Call([1, 2], lambda at, _, memory=memory: memory[at])) // 16
        )
    assert list(sizes.values()) == [6, 30, 42, 2]
