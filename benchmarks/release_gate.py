"""Does `check --baseline` fail a release that is 15% fatter, and never an equal one?

python -m benchmarks.release_gate [--runs N] [--jobs N] [SERVER ...]
"""

import argparse
import json
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

from benchmarks.measure import show
from memwatchdog.model.units import MIB
from tests.support.servers import gunicorn_command, load
from tests.support.tools import free_port, memwatchdog, need, wait_for

FATTER, DURATION, PER_SECOND, WORKERS = 0.15, "15s", 20, 3
NODE_SERVER = """
const table = Buffer.alloc(+process.argv[2], 1);
require("http").createServer((_, reply) => {
  reply.end(JSON.stringify(Array.from({length: 500}, (_, n) => ({n, byte: table[n]}))));
}).listen(+process.argv[1], "127.0.0.1");
"""


@contextmanager
def gunicorn(port, extra_bytes):
    sizes = (f"SHARED_BYTES={20 * MIB}", f"WORKER_BYTES={extra_bytes // WORKERS}")
    flags = ("--preload", "--workers", str(WORKERS))
    with load(port, PER_SECOND):
        yield ["env", *sizes, *gunicorn_command("release:app", port, *flags)]


@contextmanager
def node(port, extra_bytes):
    with load(port, PER_SECOND):
        yield [need("node"), "-e", NODE_SERVER, port, 20 * MIB + extra_bytes]


@contextmanager
def redis(port, extra_bytes):
    """Its clients keep rewriting 1,000 values, which are larger in the fatter release."""
    done, value = threading.Event(), b"v" * (16_000 + extra_bytes // 1000)

    def connect():
        with suppress(OSError):
            return socket.create_connection(("127.0.0.1", port))

    def write():
        with suppress(OSError), wait_for(connect) as server:
            for key in range(10**6):
                name = b"%04d" % (key % 1000)
                server.sendall(
                    b"*3\r\n$3\r\nSET\r\n$4\r\n%s\r\n$%d\r\n%s\r\n" % (name, len(value), value)
                )
                if not server.recv(99) or done.wait((key > 1000) / PER_SECOND):
                    break

    threading.Thread(target=write, daemon=True).start()
    yield [need("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    done.set()


SERVERS = {server.__name__: server for server in (gunicorn, node, redis)}


def check(server, extra_bytes, *flags):
    with server(free_port(), extra_bytes) as command:
        done = memwatchdog("check", "--json", "--duration", DURATION, *flags, "--", *command)
    return json.loads(done.stdout)


def trial(server):
    """Each has a baseline of its own."""
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "baseline.json")
        extra_bytes = round(FATTER * check(server, 0, "--save", saved)["settled_bytes"])
        return [check(server, extra, "--baseline", saved) for extra in (0, extra_bytes)]


def rises(runs):
    settled = (run["comparison"]["settled"] for run in runs if run["comparison"])
    shares = sorted(one["increase_bytes"] / one["baseline_bytes"] for one in settled)
    return f"{median(shares):+.1%} ({shares[0]:+.1%} to {shares[-1]:+.1%})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("servers", nargs="*", default=SERVERS)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=5)
    options = parser.parse_args()
    for name in options.servers:
        with ThreadPoolExecutor(options.jobs) as pool:
            equal, fatter = zip(*pool.map(trial, [SERVERS[name]] * options.runs), strict=True)
        print(f"{name}: settled memory {rises(equal)} when equal, {rises(fatter)} when fatter")
        wrong = [run for run in equal if run["result"] != "passed"]
        missed = [run for run in fatter if run["result"] == "passed"]
        for run in wrong + missed:
            print(f"  {run['result']}: {run['message']}")
        show(f"equal releases failed, of {options.runs}", len(wrong), 0)
        show(f"fatter releases passed, of {options.runs}", len(missed), 0)
