"""Run every program in programs/SET.csv side by side and record each once a second.

    python -m benchmarks.detection.record SET FOLDER [SECONDS]

To score the recording, put its files in traces/SET, packed by `xz -9e`.

Needs gcc, a JDK, node, perl, ruby, php, lua5.4, jemalloc, tcmalloc, mimalloc and about 4 GiB.
The set `long` needs gcc, a JDK, Redis, Memcached, Express and lru-cache, and a Python that has
lxml, Jinja and Matplotlib.
"""

import csv
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

PROGRAMS = Path(__file__).with_name("programs")
COUNTERS = re.compile(r"^(?:VmRSS|RssAnon|RssFile|RssShmem|VmSwap):\s+(\d+)", re.MULTILINE)


def start(command: str, folder: str) -> subprocess.Popen[bytes]:
    known = {"service": "./service", "python": sys.executable}
    words = [known.get(word, word) for word in command.split()]
    return subprocess.Popen(["nice", "env", *words], cwd=folder)


def record(manifest: Path, output: Path, seconds: int) -> None:
    output.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        shutil.copytree(PROGRAMS, folder, dirs_exist_ok=True)
        subprocess.run(["gcc", "-O1", "service.c", "-o", "service", "-lm"], cwd=folder, check=True)
        subprocess.run(["javac", "Service.java"], cwd=folder, check=True)
        running = []
        for row in csv.DictReader(manifest.read_text().splitlines()):
            process = stack.enter_context(start(row["command"], folder))
            stack.callback(process.kill)
            if row.get("load"):
                stack.callback(stack.enter_context(start(row["load"], folder)).kill)
            file = stack.enter_context((output / f"{row['name']}.csv").open("w", buffering=1))
            file.write("timestamp,rss_bytes,anon_bytes,file_bytes,shmem_bytes,swap_bytes\n")
            running.append((Path(f"/proc/{process.pid}/status"), file))
        began = time.monotonic()
        for second in range(1, seconds + 1):
            time.sleep(max(0, began + second - time.monotonic()))
            for status, file in running:
                sizes = [int(kib) * 1024 for kib in COUNTERS.findall(status.read_text())]
                print(f"{time.monotonic() - began:.1f}", *sizes, sep=",", file=file)


if __name__ == "__main__":
    name, folder, seconds, *_ = *sys.argv[1:], "2700"
    record(PROGRAMS / f"{name}.csv", Path(folder), int(seconds))
