"""What the user asked for, once settings have been read and checked."""

import re
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from memwatchdog.model.units import GIB, HOUR, KIB, MINUTE


class CaptureMethod(str, Enum):
    """In the order they run: those that leave the process running come first."""

    BLAME = "blame"
    HEAP = "heap"
    CORE = "core"
    GCORE = "gcore"
    GDB = "gdb"


@dataclass(frozen=True, slots=True)
class DetectRules:
    min_duration_s: float = 15 * MINUTE
    """Growth must last this long to be a leak. The detector's other windows scale with it."""
    min_growth_bytes: int = 256 * KIB
    """And it must add up to this much."""


@dataclass(frozen=True, slots=True)
class CapturePolicy:
    cooldown_s: float = HOUR
    max_disk_bytes: int = 4 * GIB
    max_pause_s: float = 30.0
    deadline_s: float = 10 * MINUTE
    """For all of one incident's captures together."""
    blame_duration_s: float = 45.0
    compress: bool = True


@dataclass(frozen=True, slots=True)
class Matcher:
    """Which processes a target means. Every field that is given must match."""

    comm: str | None = None
    exe: str | None = None
    cmdline: re.Pattern[str] | None = None
    pid: int | None = None
    pidfile: Path | None = None
    uid: int | None = None
    systemd_unit: str | None = None
    cgroup: str | None = None


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    matcher: Matcher
    children: bool = False
    limit_bytes: int | None = None
    capture: tuple[CaptureMethod, ...] = ()


@dataclass(frozen=True, slots=True)
class WatchRules:
    targets: tuple[Target, ...] = ()
    """With none, the `largest` processes are watched, each under its own name."""
    detect: DetectRules = DetectRules()
    interval_s: float = 5.0
    smaps_interval_s: float = MINUTE
    max_processes: int = 1000
    largest: int = 50
    gpu: bool = True
    container_logs_dir: Path | None = None
    """The kubelet's folder of log links, whose names tell each container's pod."""
