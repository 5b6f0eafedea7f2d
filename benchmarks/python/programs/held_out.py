"""The cases that were written after the code was frozen, in the form of development.py."""

import asyncio
import collections
import ctypes
import io
import logging
import os
import uuid
from concurrent.futures import ThreadPoolExecutor

BY_CLIENT, RESULTS, SEEN = collections.defaultdict(list), [], set()


def counter_per_path(leak):
    """uvicorn 20"""
    from prometheus_client import Counter

    hits = Counter("hits", "Hits", ["path"])

    async def work(n):
        path = f"/orders/{uuid.uuid4() if leak else 'ID'}"
        hits.labels(path=path).inc()  # counter_per_path: Counter in *._metrics

    return work


def handler_per_request(leak):
    """gunicorn 20"""
    log = logging.getLogger("orders")

    def work(n):
        handler = logging.StreamHandler(io.StringIO(" " * 500))
        log.addHandler(handler)  # handler_per_request: StreamHandler in *.handlers
        if not leak:
            log.removeHandler(handler)

    return work


def array_views(leak):
    """gunicorn-threads 20"""
    import numpy as np

    def work(n):
        corner = np.full((200, 200), n % 256, np.uint8)[:2, :2]
        BY_CLIENT[n % 4].append(corner)  # array_views: numpy.ndarray in held_out.BY_CLIENT[*]
        if not leak:
            del BY_CLIENT[n % 4][:-3]

    return work


class Uploads:
    def __init__(self):
        self.pending = collections.OrderedDict()

    def add(self, image):
        self.pending[os.urandom(8)] = image  # uploads_kept: *Image* in held_out.Uploads.pending


def uploads_kept(leak):
    """uvicorn 10"""
    from PIL import Image

    uploads, encoded = Uploads(), io.BytesIO()
    Image.new("RGB", (120, 120)).save(encoded, "PNG")

    def work(n):
        image = Image.open(io.BytesIO(encoded.getvalue()))
        image.load()
        uploads.add(image)
        if not leak:
            uploads.pending.popitem(last=False)

    return work


def lines_on_one_axes(leak):
    """loop 10"""
    from matplotlib.figure import Figure

    axes = Figure().subplots()

    def work(n):
        (line,) = axes.plot(range(100))  # lines_on_one_axes: Line2D in *._children
        if not leak:
            line.remove()

    return work


def uncollected_futures(leak):
    """gunicorn-threads 20"""
    pool = ThreadPoolExecutor(2)

    def work(n):
        future = pool.submit(os.urandom, 4000)
        RESULTS.append(future)  # uncollected_futures: Future in held_out.RESULTS
        if not leak:
            RESULTS.pop().result()

    return work


def unread_queue(leak):
    """uvicorn 20"""
    events = asyncio.Queue()

    async def work(n):
        await events.put(os.urandom(2500))  # unread_queue: bytes in *._queue
        if not leak:
            await events.get()

    return work


def nonces(leak):
    """gunicorn 20"""

    def work(n):
        SEEN.add(os.urandom(500).hex())  # nonces: str in held_out.SEEN
        if not leak and len(SEEN) > 10:
            SEEN.clear()

    return work


def hooks_on_a_module(leak):
    """loop 20"""
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Linear(8, 8)

    def work(n):
        mask = torch.ones(4000)

        def hook(*_):
            return mask

        handle = model.register_forward_hook(hook)  # hooks_on_a_module: * in *._forward_hooks
        if not leak:
            handle.remove()

    return work


def unflushed_session(leak):
    """gunicorn 20"""
    import sqlalchemy as sql
    from sqlalchemy import orm

    class Order(orm.declarative_base()):
        __tablename__ = "orders"
        id, note = sql.Column(sql.Integer, primary_key=True), sql.Column(sql.String)

    session = orm.Session()

    def work(n):
        session.add(Order(id=n, note="n" * 900 + str(n)))  # unflushed_session: * in *._new
        if not leak:
            session.expunge_all()

    return work


def unfreed_number(leak):
    """gunicorn-threads 20"""
    crypto = ctypes.CDLL("libcrypto.so.3")
    crypto.BN_new.restype = ctypes.c_void_p

    def work(n):
        number = ctypes.c_void_p(crypto.BN_new())
        crypto.BN_set_bit(number, 20_000)  # unfreed_number: libcrypto.so
        if not leak:
            crypto.BN_free(number)

    return work
