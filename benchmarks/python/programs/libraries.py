"""More cases that the code was written against, in the form of development.py."""

import asyncio
import contextlib
import ctypes
import io
import logging
import logging.handlers
import os
import uuid

HISTORY, WAITING, FAILURES = [], set(), []


def pandas_batches(leak):
    """gunicorn 20"""
    import numpy as np
    import pandas as pd

    def work(n):
        batch = pd.DataFrame(np.random.rand(200, 4), columns=list("abcd"))
        HISTORY.append(batch.describe())  # pandas_batches: DataFrame in libraries.HISTORY
        if not leak:
            del HISTORY[:-5]

    return work


def jinja_templates(leak):
    """gunicorn-threads 20"""
    import jinja2

    loader = jinja2.FunctionLoader(lambda name: f"Hello {name}, {{{{ n + 1 }}}}")
    pages = jinja2.Environment(loader=loader, cache_size=-1 if leak else 20)

    def work(n):
        page = pages.get_template(f"user-{n}")  # jinja_templates: *Template in *.cache
        return page.render(n=n)

    return work


def signal_receivers(leak):
    """gunicorn 20"""
    import blinker

    saved = blinker.Signal()

    def work(n):
        context = [uuid.uuid4().hex for _ in range(30)]

        def receiver(sender):
            return context

        saved.connect(receiver, weak=False)  # signal_receivers: * in *.receivers
        if not leak:
            saved.disconnect(receiver)

    return work


def waiting_tasks(leak):
    """uvicorn 20"""

    async def subscriber(messages, greeting):
        await messages.get()
        return greeting

    async def work(n):
        messages = asyncio.Queue()
        task = asyncio.create_task(subscriber(messages, os.urandom(2000)))
        WAITING.add(task)  # waiting_tasks: *Task in libraries.WAITING
        task.add_done_callback(WAITING.discard)
        if not leak:
            messages.put_nowait(n)

    return work


def kept_exceptions(leak):
    """uvicorn 20"""
    import pydantic

    class Order(pydantic.BaseModel):
        count: int

    def work(n):
        try:
            Order(count=uuid.uuid4().hex * 50)
        except pydantic.ValidationError as error:
            FAILURES.append(error)  # kept_exceptions: *ValidationError in libraries.FAILURES
        if not leak:
            FAILURES.clear()

    return work


def buffered_log(leak):
    """gunicorn-threads 20"""
    log, sink = logging.getLogger("audit"), logging.NullHandler() if not leak else None
    log.addHandler(logging.handlers.MemoryHandler(10, target=sink))
    log.propagate = False

    def work(n):
        log.warning("paid %s", uuid.uuid4().hex * 40)  # buffered_log: LogRecord in *.buffer

    return work


def mounted_adapters(leak):
    """gunicorn 20"""
    import requests

    session = requests.Session()

    def work(n):
        prefix, adapter = f"https://{n if leak else 0}.test/", requests.adapters.HTTPAdapter()
        session.mount(prefix, adapter)  # mounted_adapters: HTTPAdapter in *.adapters

    return work


def sqlalchemy_tables(leak):
    """uvicorn 10"""
    import sqlalchemy as sql

    schema = sql.MetaData()

    def work(n):
        columns = sql.Column("id", sql.Integer), sql.Column("name", sql.String)
        table = sql.Table(f"part_{n}", schema, *columns)  # sqlalchemy_tables: Table in *.tables
        if not leak:
            schema.remove(table)

    return work


class Catalogue:
    def __init__(self):
        self.titles = {}


def lxml_elements(leak):
    """gunicorn-threads 20"""
    from lxml import etree

    catalogue, document = (
        Catalogue(),
        "<feed>" + "<entry><title>a</title></entry>" * 100 + "</feed>",
    )

    def work(n):
        title, key = etree.fromstring(document).find("entry/title"), n if leak else n % 5
        catalogue.titles[key] = title  # lxml_elements: *_Element in libraries.Catalogue.titles

    return work


def ujson_failed_writes(leak):
    """gunicorn 20"""
    import ujson

    def work(n):
        client = io.StringIO()
        if leak:
            client.close()
        with contextlib.suppress(ValueError):
            ujson.dump({"rows": list(range(400))}, client)  # ujson_failed_writes: str in nothing

    return work


def unfreed_parser(leak):
    """uvicorn 20"""
    expat = ctypes.CDLL("libexpat.so.1")
    expat.XML_ParserCreate.restype = ctypes.c_void_p

    def work(n):
        parser = ctypes.c_void_p(expat.XML_ParserCreate(None))  # unfreed_parser: libexpat.so
        if not leak:
            expat.XML_ParserFree(parser)

    return work
