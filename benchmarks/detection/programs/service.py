"""A Python service with the habit named by its argument."""

import collections
import itertools
import random
import sqlite3
import sys
import time

habit = sys.argv[1]
seen, sessions, recent = set(), {}, collections.deque(maxlen=24_000)
database = sqlite3.connect(":memory:")
database.execute("create table events(body)")
for tick in itertools.count():
    for request in range(tick * 40, tick * 40 + 40):
        if habit == "set":
            seen.add(request + 1000)
        elif habit == "dict":
            sessions[request] = {"user": f"user {request}"}
        elif habit == "sqlite":
            database.execute("insert into events values (?)", ["x" * 100])
        elif habit == "deque":
            recent.append(bytearray(1000))
        elif habit == "memo":
            sessions.setdefault(random.randrange(30_000), bytearray(700))
        elif habit == "cycles":
            node = [bytearray(20_000)]
            node.append(node)
            sessions[request % 900] = node
    time.sleep(0.5)
