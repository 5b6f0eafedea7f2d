"""What a vendor asks for first: which builds of which libraries, on what system."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class LoadedObject:
    name: str
    address: int
    """Where it is loaded."""
    version: str | None = None
    """From the file's name."""
    package: str | None = None
    """The Debian package that owns the file, with its version."""
    build_id: str | None = None
    replaced: bool = False
    """Whether the file has been deleted or upgraded since it was loaded."""


@dataclass(frozen=True, slots=True)
class Environment:
    kernel: str
    machine: str
    system: str | None = None
    libc: str | None = None
    l4t_release: str | None = None
    board: str | None = None
    nvidia_driver: str | None = None
    objects: tuple[LoadedObject, ...] = ()
    """The program and its libraries."""
