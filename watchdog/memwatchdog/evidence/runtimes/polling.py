"""Takes readings of a runtime while the native tracer has the main thread."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from memwatchdog.model.errors import CannotDo

_INTERVAL_S = 0.5
_CORE_SHARE = 0.02
"""A reading that takes long is taken less often."""


@contextmanager
def polling(read: Callable[[], None]) -> Iterator[None]:
    """Call `read` now and then until the block ends, or the process does."""
    done = threading.Event()

    def poll() -> None:
        wait_s = 0.0
        with suppress(CannotDo):
            while not done.wait(wait_s):
                started = time.thread_time()
                read()
                wait_s = max(_INTERVAL_S, (time.thread_time() - started) / _CORE_SHARE)

    thread = threading.Thread(target=poll, name="runtime readings", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
