"""The cases that the code was written against.

A docstring gives the server and the requests a second. A comment on the line that leaks gives the
type and the holder, or the library.
"""

import collections
import ctypes
import functools
import logging
import os
import uuid

RESPONSES, AUDIT = {}, []


def response_cache(leak):
    """gunicorn 20"""

    def work(n):
        key, body = uuid.uuid4().hex, os.urandom(3000)
        RESPONSES[key if leak else n % 20] = body  # response_cache: bytes in development.RESPONSES

    return work


def audit_trail(leak):
    """uvicorn 20"""

    async def work(n):
        event = {"id": uuid.uuid4().hex, "path": "/" * 900 + str(n), "tags": [str(n), "x"]}
        AUDIT.append(event)  # audit_trail: dict in development.AUDIT
        if not leak:
            del AUDIT[:-20]

    return work


class Camera:
    def __init__(self, most):
        self.frames = collections.deque(maxlen=most)


def numpy_frames(leak):
    """uvicorn 20"""
    import numpy as np

    camera = Camera(None if leak else 10)

    def work(n):
        frame = np.ones((100, 100), np.float32) * n
        camera.frames.append(frame)  # numpy_frames: numpy.ndarray in development.Camera.frames

    return work


class Thumbnails:
    made = {}  # noqa: RUF012


def pillow_thumbnails(leak):
    """gunicorn-threads 20"""
    from PIL import Image

    def work(n):
        small = Image.new("RGB", (256, 256), (n % 256, 0, 0)).resize((100, 100))
        key = n if leak else n % 10
        Thumbnails.made[key] = small  # pillow_thumbnails: Image in development.Thumbnails.made

    return work


def open_figures(leak):
    """loop 3"""
    os.environ["MPLBACKEND"] = "Agg"
    import matplotlib.pyplot as plt

    def work(n):
        figure, axes = plt.subplots()  # open_figures: FigureManagerBase in *Gcf.figs
        axes.plot([0, n])
        if not leak:
            plt.close(figure)

    return work


def label_per_user(leak):
    """gunicorn-threads 20"""
    from prometheus_client import Histogram

    latency = Histogram("latency_seconds", "Latency", ["user"])

    def work(n):
        user = f"user-{n if leak else n % 5}"
        latency.labels(user).observe(0.1)  # label_per_user: Histogram in *._metrics

    return work


def ujson_large_integers(leak):
    """gunicorn 20"""
    import ujson

    document = f"[{','.join(['7' * (900 if leak else 9)] * 4)}]"

    def work(n):
        return ujson.loads(document)  # ujson_large_integers: ujson.

    return work


class Trainer:
    def __init__(self):
        self.outputs = []


def torch_outputs(leak):
    """loop 20"""
    import torch

    torch.set_num_threads(1)
    model, trainer = torch.nn.Linear(64, 256), Trainer()

    def work(n):
        output = model(torch.rand(32, 64)).detach()
        trainer.outputs.append(output)  # torch_outputs: Tensor in development.Trainer.outputs
        if not leak:
            trainer.outputs.clear()

    return work


def logger_per_request(leak):
    """uvicorn 20"""

    async def work(n):
        name = f"request.{uuid.uuid4() if leak else 'all'}"
        log = logging.getLogger(name)  # logger_per_request: Logger in logging.Manager.loggerDict
        log.debug("served")

    return work


def cached_method(leak):
    """gunicorn 20"""

    class Report:
        def __init__(self, n):
            self.rows = [f"row {n}.{row}" for row in range(50)]

        @functools.lru_cache(maxsize=None if leak else 16)  # noqa: B019
        def total(self):
            return len(self.rows)

    def work(n):
        report = Report(n)
        return report.total()  # cached_method: * in *Report.total

    return work


def unfinalised_statement(leak):
    """gunicorn-threads 20"""
    sqlite, database = ctypes.CDLL("libsqlite3.so.0"), ctypes.c_void_p()
    sqlite.sqlite3_open(b":memory:", ctypes.byref(database))

    def work(n):
        query = ctypes.c_void_p()
        arguments = (database, b"select 1 + 2, 'text'", -1, ctypes.byref(query), None)
        sqlite.sqlite3_prepare_v2(*arguments)  # unfinalised_statement: libsqlite3.so
        if not leak:
            sqlite.sqlite3_finalize(query)

    return work
