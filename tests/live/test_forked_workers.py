"""A worker shares most of its memory with its parent, and taking evidence must leave it so."""

import psutil
import pytest

from tests.support.tools import memwatchdog

MIB = 2**20


@pytest.mark.parametrize(
    "command",
    [("dump", "--output", ".", "--method", method) for method in ("heap", "core", "live-core")]
    + [("blame", "--duration", "3")],
    ids=lambda command: command[-1],
)
def test_a_capture_does_not_copy_what_a_worker_has_inherited(leak, tmp_path, command):
    parent = leak("idle", 0)
    parent.ask(f"hold {64 * MIB}")
    worker = psutil.Process(int(parent.ask("fork")))
    before = worker.memory_full_info()

    done = memwatchdog(command[0], worker.pid, *command[1:], cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert before.rss > 64 * MIB
    assert worker.memory_full_info().uss < before.uss + 2 * MIB
