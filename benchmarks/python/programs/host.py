"""Runs the case that $CASE names: as Flask's or FastAPI's app, or in a loop of its own.

A case is a function that sets things up, and returns the work of one request.
"""

import importlib
import inspect
import itertools
import os
import time

module, name = os.environ["CASE"].split(".")
work = getattr(importlib.import_module(module), name)(os.environ["LEAK"] == "1")
numbers = itertools.count()


def flask_app():
    from flask import Flask, jsonify

    app = Flask(__name__)

    @app.get("/")
    def index():
        work(n := next(numbers))
        return jsonify(number=n)

    return app


def fastapi_app():
    from fastapi import FastAPI

    async def in_loop():
        await work(n := next(numbers))
        return {"number": n}

    def in_pool():
        work(n := next(numbers))
        return {"number": n}

    app = FastAPI()
    app.get("/")(in_loop if inspect.iscoroutinefunction(work) else in_pool)
    return app


if __name__ == "__main__":
    work(next(numbers))
    print("ready", flush=True)
    parent, started = os.getppid(), time.monotonic()
    while os.getppid() == parent:
        work(n := next(numbers))
        time.sleep(max(started + n / float(os.environ["RATE"]) - time.monotonic(), 0))
