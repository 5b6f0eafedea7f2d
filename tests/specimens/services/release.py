"""A WSGI application whose size is set from outside, as if it were one release or the next."""

import os

SHARED = bytearray(b"s") * int(os.environ.get("SHARED_BYTES", "0"))
"""Made before the fork under --preload."""
own = []


def app(environ, start_response):
    if not own:
        own.append(bytearray(b"o") * int(os.environ.get("WORKER_BYTES", "0")))
    body = ",".join(str(number) for number in range(2000)).encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
