import gzip
import socket
import tracemalloc
from http import HTTPStatus
from http.client import HTTPConnection

from memwatchdog.export.server import Response, Server
from memwatchdog.model.units import MIB


def get(route, failed=print):
    """The server's thread cannot be ended, so it keeps its socket."""
    listener = socket.create_server(("127.0.0.1", 0))
    Server(listener, {"/metrics": route}, failed).start()
    client = HTTPConnection(*listener.getsockname())
    client.request("GET", "/metrics", headers={"Accept-Encoding": "gzip"})
    with client.getresponse() as response:
        return response.status, response.read()


def test_a_large_page_is_compressed_as_it_is_written():
    pieces = (b"%08d" % number * 2**13 for number in range(256))

    tracemalloc.start()
    try:
        status, body = get(lambda _: Response(pieces))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert status == HTTPStatus.OK
    assert len(gzip.decompress(body)) == 16 * MIB
    assert peak < 4 * MIB


def test_a_page_that_fails_part_way_is_an_error_and_not_a_short_page():
    def pieces():
        yield bytes(MIB)
        raise KeyError("lost")

    errors = []
    status, body = get(lambda _: Response(pieces()), errors.append)

    assert status == HTTPStatus.INTERNAL_SERVER_ERROR
    assert body == b"The daemon's log has the cause.\n"
    assert [error.args for error in errors] == [("lost",)]
