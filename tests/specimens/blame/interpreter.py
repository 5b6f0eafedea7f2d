"""CPython leaks through a real C library, beside the decoy: `interpreter.py DECOY zlib|sqlite`.

It answers a line as server.c does.
"""

import ctypes
import itertools
import os
import sys
import threading
import time
import zlib

kept = []
longest_stall, ticks = 0.0, 0


def leak_zlib():
    """A stream that the standard library's module opens, and nobody lets go of."""
    kept.append(zlib.decompressobj())


def leak_sqlite():
    """A statement that is never finalised."""
    if not kept:
        kept.append(ctypes.c_void_p())
        library.sqlite3_open(b":memory:", ctypes.byref(kept[0]))
    statement = ctypes.c_void_p()
    library.sqlite3_prepare_v2(kept[0], b"select 1 + 2, 'text'", -1, ctypes.byref(statement), None)


def answer():
    global longest_stall  # noqa: PLW0603
    for _ in sys.stdin:
        print(time.process_time(), longest_stall, ticks, flush=True)
        longest_stall = 0.0
    os._exit(0)


name, leak = {"zlib": ("libz.so.1", leak_zlib), "sqlite": ("libsqlite3.so.0", leak_sqlite)}[
    sys.argv[2]
]
library, decoy = ctypes.CDLL(name), ctypes.CDLL(sys.argv[1])
threading.Thread(target=answer).start()
print("ready", flush=True)
for ticks in itertools.count():
    started = time.thread_time()
    for call in range(50 * ticks, 50 * ticks + 50):
        decoy.decoy_work(ctypes.c_ulong(call), 1000, 1)
    leak()
    longest_stall = max(longest_stall, time.thread_time() - started)
    time.sleep(0.05)
