"""What really uses memory, where that is not what RSS says."""

from contextlib import ExitStack, contextmanager

import pytest

from tests.support.daemon import QUICK, Daemon, target
from tests.support.specimens import Specimen, build
from tests.support.tools import memwatchdog_json

RATE, MIB = 1_024_000, 2**20
REGIONS = {
    "memfd": "shared",
    "deleted-file": "shared",
    "segments": "shared",
    "page-tables": "page_tables",
}
HEALTHY = ("lazy-free", "fixed-segment", "family")
OTHERS = ("helpers", "zombies", "eventfd", "free-heap")
pytestmark = pytest.mark.xdist_group("accounting")


@contextmanager
def watching(kinds, folder):
    with ExitStack() as running:
        program, targets = build("leaks/kinds.c"), ""
        for kind in kinds:
            app = running.enter_context(Specimen(program, kind, 110, "/dev/shm"))
            targets += target(kind, pid=app.pid, children=True)
        yield running.enter_context(Daemon(folder, QUICK + targets))


@pytest.fixture(scope="module")
def watchdog(tmp_path_factory):
    with watching((*REGIONS, *OTHERS), tmp_path_factory.mktemp("leaking")) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def of_healthy(tmp_path_factory):
    """Only smaps shows that these are healthy, and leaks beside them would use up its budget."""
    with watching(HEALTHY, tmp_path_factory.mktemp("healthy")) as daemon:
        yield daemon


def leaking(signal):
    return lambda service: (service["verdict"], service["signal"]) == ("leaking", signal)


@pytest.mark.parametrize("kind", HEALTHY)
def test_pages_that_are_free_or_of_a_fixed_segment_are_no_leak(of_healthy, kind):
    of_healthy.process(
        of_healthy.service(kind)["pids"][0], lambda process: process["samples"] > 150
    )

    of_healthy.service(kind, lambda service: service["verdict"] == "stable")
    assert not of_healthy.events("leak detected", service=kind)


def test_a_service_counts_each_shared_page_once(of_healthy):
    service = of_healthy.service("family", lambda one: one["verdict"] == "stable")

    assert sum(of_healthy.process(pid)["rss_bytes"] for pid in service["pids"]) > 4 * 256 * MIB
    assert service["memory_bytes"] == pytest.approx(256 * MIB, rel=0.02)
    assert of_healthy.metric("service_memory_bytes", service="family") == service["memory_bytes"]


@pytest.mark.parametrize(("kind", "region"), REGIONS.items())
def test_memory_outside_rss_leaks_in_its_region_at_its_rate(watchdog, kind, region):
    service = watchdog.service(kind, leaking("memory"))

    assert service["growing_region"] == region
    assert service["slope_bytes_per_second"] == pytest.approx(RATE, rel=0.15)


def test_children_that_pile_up_leak_together_though_none_grows(watchdog):
    service = watchdog.service("helpers", leaking("memory"))

    assert service["slope_bytes_per_second"] == pytest.approx(RATE, rel=0.3)
    assert service["witness"] == service["pids"][0], "the parent is the one to look at"
    assert len(watchdog.events("leak detected", service="helpers")) <= 1


@pytest.mark.parametrize(
    ("kind", "signal", "words"),
    [("zombies", "children", "zombies"), ("eventfd", "descriptors", "mostly eventfd")],
)
def test_a_count_that_leaks_says_of_what(watchdog, kind, signal, words):
    service = watchdog.service(kind, leaking(signal))

    assert words in service["reason"]
    assert service["growing_region"] is None


def test_a_leak_into_a_free_heap_shows_while_rss_is_flat(watchdog):
    service = watchdog.service("free-heap", leaking("malloc"))

    assert service["slope_bytes_per_second"] == pytest.approx(RATE, rel=0.15)
    assert watchdog.process(service["witness"])["signals"]["memory"]["verdict"] != "leaking"


def test_check_fails_a_program_that_frees_everything_as_it_exits(start):
    keep_input_open = start(build("leaks/kinds.c"), "fixed-segment", 60)

    found = memwatchdog_json(
        "check", "--", build("leaks/kinds.c"), "tidy", 12, stdin=keep_input_open.stdout, status=1
    )

    assert found["slope_bytes_per_second"] == pytest.approx(RATE, rel=0.15)
    assert found["growing_region"] == "anonymous"
