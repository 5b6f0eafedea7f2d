"""What a reload does to children whose parent has died."""

import signal

from tests.support.daemon import QUICK, target
from tests.support.tools import wait_for


def test_orphans_stay_for_as_long_as_their_target_means_the_same(leak, daemon):
    parent, other = leak("idle", 0), leak("idle", 0)
    family = target("kept", pid=parent.pid, children=True)
    watchdog = daemon(QUICK + family + target("changed", pid=parent.pid, children=True))
    child = int(parent.ask("fork"))
    wait_for(lambda: child in watchdog.pids("kept") & watchdog.pids("changed"))
    parent.kill()
    watchdog.expect("process ended", pid=parent.pid, count=2)

    watchdog.config.write_text(QUICK + family + target("changed", pid=other.pid, children=True))
    watchdog.send_signal(signal.SIGHUP)

    wait_for(lambda: watchdog.pids("changed") == {other.pid})
    assert watchdog.pids("kept") == {child}
