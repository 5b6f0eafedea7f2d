"""Schedules the periodic chores, which then run on the daemon's own thread."""

import logging
from collections.abc import Callable
from datetime import datetime, timedelta, timezone

from apscheduler.executors.debug import DebugExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

from memwatchdog.daemon.log import log
from memwatchdog.probe.machine import clock_offset
from memwatchdog.watcher.workers import Inbox

_CLOCK_STEP_S = 2.0


class _After(BaseTrigger):  # type: ignore[misc]
    """Fires a period after now. The stock trigger lists every run that a clock jump has missed."""

    def __init__(self, period_s: float) -> None:
        self._period = timedelta(seconds=period_s)

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return now + self._period


class Housekeeping:
    def __init__(self, inbox: Inbox) -> None:
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        self._inbox = inbox
        self._offset = clock_offset()
        self._periods: dict[str, float] = {}
        self._scheduler = BackgroundScheduler(
            timezone=timezone.utc,
            executors={"default": DebugExecutor()},  # Jobs only post, so they need no threads.
            job_defaults={"misfire_grace_time": None, "coalesce": True},
        )
        self._scheduler.start()

    def every(self, period_s: float, name: str, chore: Callable[[], None]) -> None:
        """Schedule a chore. One of that name keeps its turn, or reloads would postpone it."""
        earlier, self._periods[name] = self._periods.get(name), period_s
        if earlier == period_s:
            return
        post = self._inbox.post
        if earlier:
            post(chore)
        self._scheduler.add_job(post, _After(period_s), [chore], id=name, replace_existing=True)

    def follow_clock(self) -> None:
        """APScheduler goes by the wall clock: set that back, and it would wait to catch up."""
        offset = clock_offset()
        step, self._offset = offset - self._offset, offset
        if abs(step) > _CLOCK_STEP_S:
            log.info("clock stepped", seconds=round(step), effect="none on rates or verdicts")
        if step < -_CLOCK_STEP_S:
            for job in self._scheduler.get_jobs():
                job.reschedule(job.trigger)

    def close(self) -> None:
        self._scheduler.shutdown(wait=False)
