from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.support.daemon import RATE, Daemon, leaker
from tests.support.specimens import Specimen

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
