"""The log: readable on a terminal, JSON anywhere else."""

import os
import sys
import time
from collections import Counter
from contextlib import suppress

import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor, WrappedLogger

from memwatchdog.model.errors import MemwatchdogError
from memwatchdog.model.text import printable

log: FilteringBoundLogger = structlog.get_logger()

_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40}
_MAX_A_MINUTE = 30


def configure(level: str) -> None:
    console = structlog.dev.ConsoleRenderer(
        colors="NO_COLOR" not in os.environ,
        sort_keys=False,
        exception_formatter=structlog.dev.plain_traceback,  # The default prints local variables.
    )
    renderers: list[Processor] = [structlog.processors.TimeStamper("%H:%M:%S", utc=False), console]
    if not sys.stderr.isatty():
        renderers = [
            structlog.processors.TimeStamper("iso"),
            structlog.processors.format_exc_info,
            _event_first,
            structlog.processors.JSONRenderer(),
        ]
    structlog.configure(
        processors=[_Throttle(), _as_text, structlog.processors.add_log_level, *renderers],
        wrapper_class=structlog.make_filtering_bound_logger(_LEVELS[level]),
        logger_factory=_StandardError,
    )


def failed(error: Exception) -> None:
    """Report what nothing else expected. Only a fault of ours deserves a traceback."""
    if isinstance(error, OSError | MemwatchdogError):
        log.warning("operation failed", error=str(error))
    else:
        log.error("internal error", exc_info=error)


def _as_text(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    return {
        key: printable(value) if isinstance(value, str) else value
        for key, value in event.items()
        if value is not None
    }


def _event_first(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    return {key: event[key] for key in ("timestamp", "level", "event")} | dict(event)


class _Throttle:
    """Lets each kind of event through so often a minute, so that churn cannot fill a journal."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()
        self._dropped: Counter[str] = Counter()
        self._minute = 0

    def __call__(self, _: WrappedLogger, level: str, event: EventDict) -> EventDict:
        if (minute := int(time.monotonic() // 60)) != self._minute:
            self._minute, self._seen = minute, Counter()
        name = event["event"]
        self._seen[name] += 1
        if self._seen[name] > _MAX_A_MINUTE and level != "debug":
            self._dropped[name] += 1
            raise structlog.DropEvent
        if dropped := self._dropped.pop(name, 0):
            event["similar_events_dropped"] = dropped
        return event


class _StandardError:
    def info(self, line: str) -> None:
        with suppress(OSError):  # A log on a full disk must not end the watch.
            os.write(sys.stderr.fileno(), f"{line}\n".encode(errors="backslashreplace"))

    debug = warning = error = info
