"""A WSGI application that keeps a receipt of every order, and never lets go of one."""

import os


class Receipt:
    def __init__(self) -> None:
        self.pdf = os.urandom(20_000)


class Till:
    def __init__(self) -> None:
        self.receipts: list[Receipt] = []

    def charge(self) -> None:
        self.receipts.append(Receipt())


TILL = Till()


def app(environ, start_response):
    TILL.charge()
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
