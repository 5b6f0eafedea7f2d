"""A WSGI application that loses 100 kB a request, or that warms a cache up to its bound."""

kept = []


def leaky(environ, start_response):
    kept.append(bytearray(b"x") * 100_000)
    return _answer(start_response)


def warming(environ, start_response):
    if len(kept) < 25:
        kept.append(bytearray(b"x") * 100_000)
    return _answer(start_response)


def _answer(start_response):
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
