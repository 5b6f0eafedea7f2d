"""One range of a process's address space, and the regions that ranges fall in."""

from enum import Enum
from typing import NamedTuple

from memwatchdog.model.text import printable


class Region(str, Enum):
    HEAP = "heap"
    ANONYMOUS = "anonymous"
    STACK = "stack"
    LIBRARY = "library"
    EXECUTABLE = "executable"
    FILE = "file"
    SHARED = "shared"
    DEVICE = "device"
    SPECIAL = "special"
    PAGE_TABLES = "page_tables"
    """No mapping is in it. It is shown only where page tables outgrow the memory that they map."""


class Mapping(NamedTuple):
    """One entry of smaps. An entry of `maps` is the same with every counter at zero."""

    start: int
    end: int
    perms: str
    offset: int
    inode: int
    path: str
    """As the kernel wrote it: maybe empty, `[heap]`, not UTF-8, or ending in ` (deleted)`."""
    rss_bytes: int = 0
    pss_bytes: int = 0
    anon_bytes: int = 0
    swap_bytes: int = 0
    lazy_free_bytes: int = 0
    flags: frozenset[str] = frozenset()
    """VmFlags, such as `dd` for MADV_DONTDUMP. Empty before Linux 3.8."""
    private_dirty_bytes: int = 0

    @property
    def size_bytes(self) -> int:
        return self.end - self.start

    @property
    def address(self) -> str:
        return f"{self.start:08x}-{self.end:08x}"


def file_name(path: str) -> str:
    """Return how a library is named to users: its file name, printable, without a folder."""
    return printable(path.removesuffix(" (deleted)").rpartition("/")[2])
