"""Third-party libraries and servers under a light load: `libraries.py NAME`."""

import ctypes
import itertools
import os
import random
import socket
import sys
import time
from collections.abc import Iterator

MINUTE = 60


def ticks(per_second: float) -> Iterator[tuple[int, float]]:
    """Yield each request's number and time. Requests arrive at random."""
    began = time.monotonic()
    for number in itertools.count():
        time.sleep(random.expovariate(per_second))
        yield number, time.monotonic() - began


def text(size: int) -> str:
    return os.urandom(size // 2).hex()


def send(path: str, command: str, per_second: float, size: int) -> None:
    """Send a server `command` again and again, with a new key and value each time."""
    with socket.socket(socket.AF_UNIX) as server:
        while server.connect_ex(path):
            time.sleep(0.1)
        for number, _ in ticks(per_second):
            server.sendall(command.format(key=number, size=size, value=text(size)).encode())
            server.recv(4096)


def redis(path: str, lifetime_s: str = "") -> None:
    expiry = f" EX {lifetime_s}" if lifetime_s else ""
    send(path, "SET session:{key} {value}" + expiry + "\r\n", 4, 1200)


def memcached(path: str) -> None:
    send(path, "set page:{key} 0 0 {size}\r\n{value}\r\n", 4, 2400)


def lxml(mode: str) -> None:
    """Parse feeds in batches of six minutes. An element that is kept holds its whole document."""
    from lxml import etree

    batch, kept, batches = [], [], 0
    for number, now in ticks(2):
        if now // (6 * MINUTE) > batches:
            batch, batches = [], batches + 1
        items = "".join(f"<item id='{n}'>{text(300)}</item>" for n in range(40))
        batch.append(etree.fromstring(f"<feed>{items}</feed>"))
        if mode == "leak" and number % 12 == 0:
            kept.append(batch[-1][0])


def jinja(mode: str) -> None:
    """Render templates. Each half hour, load a catalogue, or else begin to cache every page."""
    import jinja2

    source = "{% for row in rows %}<li>{{ row | upper }} NAME</li>{% endfor %}"
    loader = jinja2.FunctionLoader(lambda name: source.replace("NAME", name))
    environment = jinja2.Environment(loader=loader, cache_size=-1, autoescape=True)
    catalogues: list[list[str]] = []
    for number, now in ticks(1):
        page = number if mode == "leak" and now > 30 * MINUTE else number % 20
        environment.get_template(f"page {page}").render(rows=[text(40)] * 20)
        if mode == "steps" and now // (30 * MINUTE) > len(catalogues):
            catalogues.append([text(200) for _ in range(30_000)])


def matplotlib(mode: str) -> None:
    """Make a chart every 20 seconds. pyplot holds each figure until it is closed."""
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    pyplot.rcParams["figure.max_open_warning"] = 0
    for _ in ticks(1 / 20):
        figure, axes = pyplot.subplots(figsize=(3, 2))
        axes.plot([random.random() for _ in range(200)])
        figure.canvas.draw()
        if mode != "leak":
            pyplot.close(figure)


def sqlite(mode: str) -> None:
    """Look rows up at random, which fills the page cache ever more slowly."""
    library, database = ctypes.CDLL("libsqlite3.so.0"), ctypes.c_void_p()
    library.sqlite3_open(f"{mode}.db".encode(), ctypes.byref(database))
    setup = (
        "create table t as with recursive n(i) as (select 1 union all select i + 1 from n"
        " limit 5000) select randomblob(3000) v from n; pragma shrink_memory;"
        f"pragma cache_size = {50 if mode == 'leak' else 10_000}"
    )
    library.sqlite3_exec(database, setup.encode(), None, None, None)
    for number, _ in ticks(6):
        statement = ctypes.c_void_p()
        query = f"select hex(v) from t where rowid = {random.randint(1, 5000)}"
        library.sqlite3_prepare_v2(database, query.encode(), -1, ctypes.byref(statement), None)
        library.sqlite3_step(statement)
        library.sqlite3_reset(statement)
        if mode != "leak" or number % 6:
            library.sqlite3_finalize(statement)


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    globals()[name](*arguments)
