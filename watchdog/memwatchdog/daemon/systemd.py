"""Tells systemd that the daemon is ready, and that it still samples."""

import math
import os
import socket
import time
from contextlib import suppress


class Notifier:
    """Does nothing outside a unit of Type=notify."""

    def __init__(self) -> None:
        # Taken out of the environment, so that our children do not speak for us.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        period = os.environ.pop("WATCHDOG_USEC", "")
        ours = os.environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self.feed_every_s = int(period) / 4e6 if period.isdecimal() and ours else math.inf
        self._fed_at = -math.inf
        kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
        self._socket = socket.socket(socket.AF_UNIX, kind) if address else None

    def send(self, *lines: str) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.sendto("\n".join(lines).encode(), self._address)

    def reloading(self) -> None:
        self.send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def feed_watchdog(self) -> None:
        now = time.monotonic()
        if self.feed_every_s != math.inf and now - self._fed_at >= self.feed_every_s / 2:
            self._fed_at = now
            self.send("WATCHDOG=1")
