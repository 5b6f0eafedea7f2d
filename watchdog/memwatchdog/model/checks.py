"""One thing that `doctor` has looked at."""

from typing import Literal, NamedTuple


class Check(NamedTuple):
    section: str
    name: str
    result: Literal["ok", "warning", "failed"]
    """`failed` is for what the settings ask for; whatever else does not work is a `warning`."""
    detail: str
    remedy: str | None = None
