"""The real daemon on a simulated clock: `python -m benchmarks.simulated SETTINGS_FILE`.

Each line of input is a number of seconds to live through, and is answered once they have passed.
The clock stands still while any work is under way, and then leaps to the next tick.
"""

import sys
import time
from pathlib import Path

from memwatchdog.config import load_settings
from memwatchdog.daemon import main
from memwatchdog.watcher.workers import Inbox, Workers


class Simulation:
    """Stands in for the clocks, for waiting, and for the scheduler of chores."""

    def __init__(self):
        self.now = self.until = time.monotonic()
        self.offset = time.time() - self.now
        self.chores, self.workers = {}, []

    def install(self):
        serve, create = Inbox.serve, Workers.__init__

        def wait(inbox, timeout_s):
            serve(inbox, 0)
            while any(workers.busy for workers in self.workers):
                serve(inbox, 0.01)
            self.advance(max(timeout_s, 0))

        def enlist(workers, *arguments, **options):
            create(workers, *arguments, **options)
            self.workers.append(workers)

        time.monotonic, time.time = lambda: self.now, lambda: self.now + self.offset
        Inbox.serve, Workers.__init__, main.Housekeeping = wait, enlist, lambda _: self

    def advance(self, seconds):
        if self.now >= self.until:
            print("ready", flush=True)
            self.until += float(sys.stdin.readline() or sys.exit())
        self.now += seconds
        for name, (due, period_s, chore) in self.chores.items():
            if due <= self.now:
                self.chores[name] = due + period_s, period_s, chore
                chore()

    def every(self, period_s, name, chore):
        self.chores[name] = self.now + period_s, period_s, chore

    def follow_clock(self):
        pass


if __name__ == "__main__":
    Simulation().install()
    main.Daemon(lambda: load_settings(Path(sys.argv[1]))).run()
