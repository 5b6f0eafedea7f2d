"""`analyze` on what real tools write about a real leak."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from memwatchdog.importers.read import read_series
from memwatchdog.importers.source import ReadOptions, Source
from tests.support.tools import memwatchdog_json, need

RATE = 2_000_000
LOOPED = {"aux": "ps uww -p", "columns": "ps -o pid,etime,rss,comm -p", "pmap": "pmap -x"}
LEAK = f"""
import sys, time
began, kept = time.monotonic(), []
while (age := time.monotonic() - began) < float(sys.argv[1]):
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

        leak = run(sys.executable, "leak.py", "100")
        running.callback(leak.kill)  # Only once every tool has ended.
        pid = str(leak.pid)
        run(pidstat, "-r", "-p", pid, "1", "12", output="pidstat.txt")
        run(pidstat, "-urd", "-U", "--human", "-p", pid, "1", "12", output="pidstat-mixed.txt")
        run(pidstat, "-r", "-h", "-H", "-t", "-p", pid, "1", "12", output="pidstat-threads.txt")
        psrecord = scripts / "psrecord", pid, "--interval", "0.25", "--duration", "12"
        run(*psrecord, "--log", "psrecord.txt")
        run(*psrecord, "--log", "psrecord.csv", "--log-format", "csv")
        run(need("top"), "-b", "-d", "0.5", "-n", "24", "-p", pid, output="procps-top.txt")
        for name, tool in LOOPED.items():
            loop = f"for _ in $(seq 24); do date +%s.%N; {tool} {pid}; sleep 0.4; done"
            run("sh", "-c", loop, output=f"procps-{name}.txt")
        run(scripts / "mprof", "run", "-o", "mprof.dat", sys.executable, "leak.py", "14")

    recordings = [*tmp_path.glob("p*"), tmp_path / "mprof.dat"]
    assert len(recordings) == 10
    for path in recordings:
        [series] = memwatchdog_json("analyze", path, "--min-duration", "5s", status=1)["series"]
        assert series["slope_bytes_per_second"] == pytest.approx(RATE, rel=0.15), path.name
        assert "python" in series["name"] or path.stem == "psrecord"


def test_the_machines_own_tools_agree_on_its_memory(tmp_path):
    commands = {
        "free": "free -s 0.1 -c 3",
        "free-m": "free -m -s 0.1 -c 3",
        "free-h": "free -h -s 0.1 -c 3",
        "free-wb": "free -w -b -s 0.1 -c 3",
        "sar": f"{need('sar')} -u -r 1 2",
    }
    used = psutil.virtual_memory().total - psutil.virtual_memory().available
    for name, command in commands.items():
        (path := tmp_path / name).write_bytes(subprocess.check_output(command.split()))
        with path.open() as lines:
            rows = list(read_series(lines, Source(name, ReadOptions(interval_s=1))))
        assert len(rows) > 1
        assert used / 3 < rows[0][1].rss_bytes < used * 3, name  # A wrong unit is 1,024 times off.


def test_massif_and_pmap_give_what_the_program_holds(tmp_path, leak):
    output = tmp_path / "massif.out"
    massif = [need("valgrind"), "--tool=massif", "--time-unit=ms", f"--massif-out-file={output}"]
    dd = ["dd", "if=/dev/zero", "of=/dev/null", "bs=8M", "count=1"]
    subprocess.run([*massif, *dd], check=True, capture_output=True)
    rows = read_series(output.read_text().splitlines(), Source("massif.out"))
    assert max(sample.rss_bytes or 0 for _, sample in rows) == pytest.approx(8 * 2**20, rel=0.02)

    pid = leak("idle", 0).pid
    listing = subprocess.check_output([need("pmap"), "-x", str(pid)], text=True)
    found, live = memwatchdog_json("inspect", "-", input=listing), memwatchdog_json("inspect", pid)
    assert (found["rss_bytes"], found["mappings"]) == (live["rss_bytes"], live["mappings"])
