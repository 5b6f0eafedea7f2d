"""What a watcher tells its owner. Every call comes on the thread that runs the watcher."""

from memwatchdog.model.process import Fate
from memwatchdog.model.verdict import Alert
from memwatchdog.watcher.process import WatchedProcess
from memwatchdog.watcher.service import WatchedService


class Listener:
    def started(self, process: WatchedProcess, service: WatchedService) -> None:
        """Before its first sample, so that what was stored about it can be put back."""

    def sampled(self, processes: list[WatchedProcess]) -> None:
        """Each of these has a new sample."""

    def alerted(self, process: WatchedProcess, alert: Alert) -> None:
        """One signal of one process has changed its verdict."""

    def ended(self, process: WatchedProcess, service: WatchedService, fate: Fate) -> None:
        """The service has already been judged without it."""

    def services_sampled(self, services: list[WatchedService]) -> None:
        """Each of these has a new sample in its own series."""

    def service_changed(self, service: WatchedService) -> None:
        """Whether it leaks or is near a limit, or in which signal, or how surely, has changed.

        Its witness's growth by region is fresh, unless smaps was too slow or may not be read.
        """

    def failed(self, error: Exception) -> None:
        """A read failed in a way that was not foreseen. Watching goes on."""
