"""Leaks in the ways that its arguments name, on any Python from 3.8, among healthy work.

A comment gives the right answer on each line that leaks: the way, the type, and the holder.
"""

import asyncio
import collections
import ctypes
import functools
import gc
import itertools
import logging
import os
import queue
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import shelf

SECRET = "hunter2"
EVENTS, SEEN, BY_USER, PENDING = [], set(), collections.defaultdict(list), {}
RECENT, FILLING = collections.deque(maxlen=20), collections.deque(maxlen=20_000)
ACTIVE, JOBS, SHELF, LOG = {}, queue.Queue(), shelf.Shelf(), logging.getLogger("app")
WAYS = {}


def way(function):
    WAYS[function.__name__] = function
    return function


def payload(n, size=1000):
    return f"{SECRET}{n}".ljust(size)


class Session:
    everyone = {}  # noqa: RUF012

    def __init__(self, n, previous=None):
        self.data, self.previous = payload(n), previous


class Trainer:
    def __init__(self):
        self.losses, self.text, self.last = [], "", None

    def step(self, n):
        self.losses.append(Session(n))  # attribute: Session in app.Trainer.losses


class Slotted:
    __slots__ = ("backlog", "name")

    def __init__(self):
        self.name, self.backlog = "", collections.deque()


TRAINER, SLOTTED = Trainer(), Slotted()
WAYS["attribute"] = TRAINER.step


@way
def global_list(n):
    EVENTS.append(  # global_list: str in app.EVENTS
        payload(n),
    )


@way
def class_dict(n):
    Session.everyone[f"{SECRET}{n}"] = Session(n)  # class_dict: Session in app.Session.everyone


@way
def global_set(n):
    SEEN.add(payload(n))  # global_set: str in app.SEEN


@way
def slot_deque(n):
    SLOTTED.backlog.appendleft(payload(n).encode())  # slot_deque: bytes in app.Slotted.backlog


@way
def nested(n):
    BY_USER[f"{SECRET}{n % 5}"].append(payload(n))  # nested: str in app.BY_USER[*]


@way
def thinly_nested(n):
    BY_USER[n * 7919 % 500].append(Session(n))  # thinly_nested: Session in app.BY_USER[*]


def make_recorder():
    history = []

    def record(n):
        history.append(payload(n))  # closure: str in app.*record*.<locals>.history

    return record


WAYS["closure"] = make_recorder()


@way
def default(n, memo={}):  # noqa: B006
    memo[n] = payload(n)  # default: str in app.default.<locals>.memo


@functools.lru_cache(maxsize=None)  # noqa: UP033
def render(n):
    return payload(n)


@way
def cache(n):
    render(n)  # cache: str in app.render


@way
def handlers(n):
    LOG.addHandler(logging.StreamHandler())  # handlers: StreamHandler in app.LOG.handlers


@way
def library(n):
    SHELF.put(-1, None)
    SHELF.put(  # library: Box in app.SHELF._boxes
        n,
        payload(n),
    )


@way
def backlog(n):
    JOBS.put(payload(n))  # backlog: str in app.JOBS.queue
    if n % 2:
        JOBS.get()


@way
def unanswered(n):
    PENDING[n] = payload(n, 3000)  # unanswered: str in app.PENDING
    if n % 4:
        del PENDING[n]


@way
def text(n):
    TRAINER.text += payload(n)  # text: str in app.Trainer.text


@way
def chain(n):
    TRAINER.last = Session(n, TRAINER.last)  # chain: Session in app.Trainer.last


@way
def cycle(n):
    gc.disable()
    session = Session(n)  # cycle: Session in cycles
    session.previous = session


@way
def lost_object(n):
    __import__("careless").lose_object(400)  # lost_object: bytes in nothing


@way
def lost_large_object(n):
    __import__("careless").lose_object(2000)  # lost_large_object: bytes in nothing


@way
def lost_small_block(n):
    __import__("careless").lose_small(400)  # lost_small_block: careless.abi3.so


@way
def lost_block(n):
    shelf.call(__import__("careless").lose_block, 1000)  # lost_block: careless.abi3.so


@way
def lost_by_ctypes(n):
    LIBC.strdup(payload(n).encode())  # lost_by_ctypes: app.py


@way
def reordering(n):
    SHELF.put_first(n, payload(n))  # reordering: str in app.SHELF._ordered


@way
def slowly(n):
    SHELF.put_first_slowly(n, payload(n, 8000))  # slowly: str in app.SHELF._slow


@way
def lost_under_a_large_frame(n):
    __import__("careless").lose_deep(1000)  # lost_under_a_large_frame: careless.abi3.so


@way
def awaited(n):
    """It leaks in the coroutine that calls this."""


@way
def filling(n):
    FILLING.append(payload(n))


@way
def healthy(n):
    RECENT.append(Session(n))
    ACTIVE[n] = Session(n)
    del ACTIVE[n]


@way
def garbage(n):
    session = Session(n)
    session.previous = session


def serve(run, ways):
    kept = []
    for n in itertools.count():
        for name in ways:
            run(WAYS[name], n) if name in WAYS else None
        if "local" in ways:
            kept.append(payload(n))  # local: str in app.serve.<locals>.kept
        if n % int(os.environ.get("BATCH", "1")) == 0:
            time.sleep(0.01)


def in_new_thread(work, n):
    thread = threading.Thread(target=work, args=(n,))
    thread.start()
    thread.join()


async def in_task(work, n):
    await asyncio.sleep(0)
    if work is awaited:
        JOBS.put(payload(n))  # awaited: str in app.JOBS.queue
    work(n)


def main(*ways):
    pool, loop = ThreadPoolExecutor(4), asyncio.new_event_loop()
    runners = {
        "in_pool": pool.submit,
        "in_threads": in_new_thread,
        "in_tasks": lambda work, n: loop.run_until_complete(in_task(work, n)),
    }
    run = next((runners[name] for name in ways if name in runners), lambda work, n: work(n))
    threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()
    print("ready", flush=True)
    serve(run, ("healthy", *ways))


LIBC = ctypes.CDLL(None)
main(*sys.argv[1:])
