import random
from pathlib import Path

import pytest

from memwatchdog.model.errors import ProcessGone
from memwatchdog.probe.counters import CounterReader, parse_status
from memwatchdog.probe.procfs import ProcFS


@pytest.mark.parametrize("kept_open", [True, False])
@pytest.mark.parametrize("kind", ["heap", "memfd"])
def test_the_quick_reading_agrees_with_status(leak, kind, kept_open):
    app, procfs, rng = leak(kind, 20_000_000), ProcFS(), random.Random(1)
    reader = CounterReader(procfs, app.pid, procfs.stat(app.pid))
    if kept_open:
        reader.hold_descriptor()

    for _ in range(30):
        for command in ("go", "go", "stop", f"hold {rng.randrange(1, 9999) * 4096}"):
            app.ask(command)
        quick = reader.read(swap_moved=False)
        plain = parse_status(Path(f"/proc/{app.pid}/status").read_bytes())
        assert quick == pytest.approx(plain, abs=2**20)  # The kernel's counters are batched.

    app.kill()
    app.wait()
    with pytest.raises(ProcessGone):
        reader.read(swap_moved=False)
    reader.close()
