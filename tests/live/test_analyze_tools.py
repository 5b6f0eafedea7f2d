"""`analyze` on what the real pidstat, psrecord and mprof write about a real leak."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.tools import memwatchdog_json, need

RATE = 2_000_000
LEAK = f"""
import time
began, kept = time.monotonic(), []
while (age := time.monotonic() - began) < 14:
    while len(kept) < age * {RATE} / 50_000:
        kept.append(b"x" * 50_000 + bytes(1))
    time.sleep(0.02)
"""


def test_recordings_by_other_tools_show_the_leak_and_its_rate(tmp_path):
    (tmp_path / "leak.py").write_text(LEAK)
    pidstat, scripts = need("pidstat"), Path(sys.executable).parent
    with ExitStack() as running:

        def run(*argv, output="log"):
            file = running.enter_context((tmp_path / output).open("a"))
            return running.enter_context(subprocess.Popen(argv, stdout=file, cwd=tmp_path))

        pid = str(run(sys.executable, "leak.py").pid)
        run(pidstat, "-r", "-p", pid, "1", "12", output="pidstat.txt")
        run(pidstat, "-urd", "-U", "--human", "-p", pid, "1", "12", output="pidstat-mixed.txt")
        run(pidstat, "-r", "-h", "-H", "-t", "-p", pid, "1", "12", output="pidstat-threads.txt")
        psrecord = scripts / "psrecord", pid, "--interval", "0.25", "--duration", "12"
        run(*psrecord, "--log", "psrecord.txt")
        run(*psrecord, "--log", "psrecord.csv", "--log-format", "csv")
        run(scripts / "mprof", "run", "-o", "mprof.dat", sys.executable, "leak.py")

    recordings = [*tmp_path.glob("p*"), tmp_path / "mprof.dat"]
    assert len(recordings) == 6
    for path in recordings:
        [series] = memwatchdog_json("analyze", path, "--min-duration", "5s", status=1)["series"]
        assert series["slope_bytes_per_second"] == pytest.approx(RATE, rel=0.15), path.name
        assert "python" in series["name"] or path.stem == "psrecord"
