"""Whether blame names the line in Go, Java and Node, and stays silent on their healthy twins."""

import argparse
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.support.runtimes import go_shop, java_shop, marked, node_shop
from tests.support.specimens import Specimen
from tests.support.tools import memwatchdog_json

STRIPPED = "-ldflags=-s -w"
WARM_UP_S = 3


def cases(options):
    """Yield a name, a command, and the line that must be named or else None."""
    line = partial(marked, "goshop/main.go")
    for go in options.go:
        plain, pie = (
            go_shop(STRIPPED, *more, cgo=True, go=go) for more in ((), ["-buildmode=pie"])
        )
        yield "stripped", [plain, "leak"], line("leaks")
        yield "PIE, through bytes.Repeat", [pie, "library"], line("repeats")
        yield "cgo", [go_shop(cgo=True, go=go), "cgo"], marked("goshop/native.go", "leaks")
        yield "full cache", [plain, "cache"], None
    for java in options.java:
        for collector in ("G1", "Parallel", "Serial"):
            command = java_shop("leak", f"-XX:+Use{collector}GC", java=java)
            yield collector, command, marked("Shop.java", "leaks")
        yield "full cache", java_shop("cache", java=java), None
    for node in options.node:
        for mode in ("leak", "buffers"):
            yield (
                mode,
                node_shop(mode, "--no-turbo-inlining", node=node),
                marked("shop.js", "leaks"),
            )
        yield "full cache", node_shop("cache", node=node), None


def attempt(case):
    name, command, line = case
    with Specimen(*command, stderr=subprocess.DEVNULL) as app:
        time.sleep(WARM_UP_S)
        found = memwatchdog_json("blame", app.pid, "--attach")
        is_alive = app.poll() is None
    named = (found["source"] or {}).get("line")
    is_right = is_alive and named == line and (found["finding"] == "leak") == bool(line)
    pause = [note.rpartition("at most ")[2] for note in found["notes"] if "paused it" in note]
    print(
        f"{'right' if is_right else 'WRONG'}  {found['runtime']['name']} "
        f"{found['runtime']['version']}, {name}: {found['finding']}, line {named}, "
        f"{found['duration_seconds']:.0f} s" + "".join(f", paused for {one}" for one in pause),
        flush=True,
    )
    return is_right


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for program in ("go", "java", "node"):
        parser.add_argument(f"--{program}", nargs="*", default=[shutil.which(program) or program])
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(attempt, list(cases(options))))
    print(f"{sum(results)} of {len(results)} right (target: all)")
    sys.exit(not all(results))
