import os
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from memwatchdog.probe.cgroups import Cgroups
from tests.support.daemon import RATE, Daemon, leaker
from tests.support.specimens import Specimen
from tests.support.tools import CGROUP_LIMIT, unavailable, wait_for

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def start():
    """Start specimens that end with the test."""
    with ExitStack() as running:
        yield lambda *argv, **options: running.enter_context(Specimen(*argv, **options))


@pytest.fixture
def leak(start):
    """Start tests/specimens/leaks/leaker.c."""
    return lambda kind="heap", rate=RATE, *more, name=None: start(leaker(name), kind, rate, *more)


@pytest.fixture
def daemon(tmp_path):
    """Start daemons that share a state folder, and that end with the test."""
    with ExitStack() as running:
        yield lambda *given, **options: running.enter_context(Daemon(tmp_path, *given, **options))


@pytest.fixture
def limited():
    """Yield a cgroup below the test's own, whose parent has the limit."""
    own = Cgroups(Path("/proc")).lineage("self")[0]
    parent = Path(own.folder, f"memwatchdog-test-{os.getpid()}")
    limits = {
        1: {"limit_in_bytes": CGROUP_LIMIT, "swappiness": 0},
        2: {"max": CGROUP_LIMIT, "swap.max": 0},
    }
    try:
        (parent / "app").mkdir(parents=True)
        for name, value in limits[own.version].items():
            (parent / f"memory.{name}").write_text(str(value))
    except OSError as error:
        unavailable(f"no memory cgroup can be made here ({error}); `make test-deploy` covers v2")
    else:
        yield parent / "app"
    finally:
        with suppress(OSError):
            wait_for(lambda: not (parent / "app/cgroup.procs").read_text(), what="an empty cgroup")
        for folder in (parent / "app", parent):
            with suppress(OSError):
                folder.rmdir()
