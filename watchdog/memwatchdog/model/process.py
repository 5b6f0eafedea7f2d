"""What identifies a process."""

from typing import NamedTuple


class ProcessKey(NamedTuple):
    """Pids are reused; this triple is not."""

    boot_id: str
    pid: int
    start_ticks: int
