"""What identifies a process, and how it can end."""

from enum import Enum
from typing import NamedTuple


class ProcessKey(NamedTuple):
    """Pids are reused; this triple is not."""

    boot_id: str
    pid: int
    start_ticks: int


class Fate(str, Enum):
    """How the watching of a process ended."""

    EXITED = "exited"
    OOM_KILLED = "oom_killed"
    UNKNOWN = "unknown"
    """It died, and nothing tells whether the OOM killer took it."""
    RELEASED = "released"
    UNSEEN = "unseen"

    @property
    def died(self) -> bool:
        return self is not Fate.RELEASED

    @property
    def oom_killed(self) -> bool | None:
        return None if self in (Fate.UNKNOWN, Fate.UNSEEN) else self is Fate.OOM_KILLED

    def describe(self) -> str:
        return {
            Fate.EXITED: "the process exited",
            Fate.OOM_KILLED: "the OOM killer took the process",
            Fate.UNKNOWN: "the process ended, and whether the OOM killer took it is unknown",
            Fate.RELEASED: "the process ran another program, or no longer matches",
            Fate.UNSEEN: "the process ended unseen, or no longer matches",
        }[self]
