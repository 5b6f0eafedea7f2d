"""Damages a real history, and sees what the next daemon still delivers."""

import json
import random
from contextlib import suppress
from queue import Empty

from tests.support.daemon import Daemon, target
from tests.support.receiver import Receiver
from tests.support.tools import wait_for

HASTY = 'interval = "50ms"\ngpu = false\n[detect]\nmin_duration = "2s"\n'
"""The leak is plain, and only its delivery is in question."""


def seeded_state(app, folder):
    """Return a state folder with the app's samples, snapshot and smaps, from before it leaked."""
    app.ask("stop")
    with Daemon(folder, HASTY + target(pid=app.pid)) as first:
        first.ticks(app.pid, 15)
    app.ask("go")
    return first.state


def flip_bits(path, seed):
    """Flip up to 64. Most of a page is empty, so they go where there is something."""
    rng, content = random.Random(seed), bytearray(path.read_bytes())
    used = [at for at, byte in enumerate(content) if byte]
    for at in rng.sample(used, rng.choice([1, 4, 16, 64])):
        content[at] ^= 1 << rng.randrange(8)
    path.write_bytes(content)


def alerts_despite(app, folder, state):
    """Start a daemon on that state, and return which of its three deliveries were made."""
    told, delivered = folder / "told", set()
    with Receiver() as receiver:
        on_alert = json.dumps(["touch", str(told)])
        notify = f'[notify]\nwebhook = "{receiver.url}"\non_alert = {on_alert}\n'
        with Daemon(folder, HASTY + notify + target(pid=app.pid), state=state) as daemon:
            with suppress(Empty):
                delivered |= {"webhook"} if receiver.next()["event"] == "alert" else set()
            with suppress(AssertionError):
                delivered |= {"on_alert"} if wait_for(told.exists, 30) else set()
            delivered |= {"incident"} if daemon.incidents() else set()
    return delivered
