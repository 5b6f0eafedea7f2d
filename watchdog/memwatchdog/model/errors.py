"""Errors that name a cause and a remedy. Code branches on the type, never on the text."""


class MemwatchdogError(Exception):
    """Shown to the user as one line, without a traceback."""

    exit_status = 3

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}. {remedy}.")
        self.cause = cause
        self.remedy = remedy


class BadInput(MemwatchdogError):
    """The usage, a setting or an input file is wrong."""

    exit_status = 2


class CannotDo(MemwatchdogError):
    """The request was fine, but this machine or this process does not allow it."""


class ProcessGone(CannotDo):
    def __init__(self, pid: int) -> None:
        super().__init__(
            f"Process {pid} is not running", "Find the current pid with `pgrep -a NAME`"
        )


class NotPermitted(CannotDo):
    def __init__(self, pid: int, what: str) -> None:
        super().__init__(
            f"No permission to read the {what} of process {pid}",
            "Run as that process's user, or with CAP_SYS_PTRACE",
        )
