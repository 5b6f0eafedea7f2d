"""What a watcher tells its owner. Every call comes on the thread that runs the watcher."""

from memwatchdog.model.verdict import Alert
from memwatchdog.watcher.subject import Subject


class Listener:
    def started(self, subject: Subject) -> None:
        """Before its first sample, so that what was stored about it can be put back."""

    def sampled(self, subjects: list[Subject]) -> None:
        """Each of these has a new `sample`."""

    def alerted(self, subject: Subject, alert: Alert) -> None:
        """For a leak, `subject.growth` is fresh unless smaps was too slow or may not be read."""

    def ended(self, subject: Subject, *, died: bool, oom_killed: bool | None) -> None:
        """Unless it `died`, the process ran another program or no longer matches."""

    def failed(self, error: Exception) -> None:
        """A read failed in a way that was not foreseen. Watching goes on."""
