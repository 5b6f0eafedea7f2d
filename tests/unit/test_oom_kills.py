"""Putting the kernel's count of OOM kills down to the processes that died."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from memwatchdog.model.process import Fate
from memwatchdog.model.sample import Sample
from memwatchdog.model.signals import Signal
from memwatchdog.model.units import MIB
from memwatchdog.model.verdict import Limit
from memwatchdog.watcher import oom


@pytest.mark.parametrize(("dying_s", "fate"), [(3, Fate.OOM_KILLED), (30, Fate.EXITED)])
def test_a_victim_may_be_slow_to_die_but_an_old_kill_explains_no_exit(
    tmp_path, monkeypatch, dying_s, fate
):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(oom, "time", clock)
    (tmp_path / "vmstat").write_text("pswpin 0\npswpout 0\noom_kill 1\n")
    full = Mock(poll=None)
    full.status.sample = Sample(0, 99 * MIB)
    full.status.limit = Limit(Signal.MEMORY, "limit", 100 * MIB)
    kills = oom.OomKills(tmp_path, 0)

    for tick in range(10 * dying_s):
        clock.monotonic = lambda now=tick / 10: now
        kills.tick(1)

    assert kills.fates([full]) == {full: fate}
