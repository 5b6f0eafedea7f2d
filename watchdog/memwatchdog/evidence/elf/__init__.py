"""The libraries of a running process: symbols, build ids, unwind tables and machine code.

All of it is read from the process's memory, so a library that was deleted, replaced or loaded in
another mount namespace reads like any other.
"""

from memwatchdog.evidence.elf.module import Module, Modules
from memwatchdog.evidence.memory import Memory
from memwatchdog.probe.procfs import ProcFS


def build_id(pid: int, start: int) -> str | None:
    """Return the build id of the library whose first mapping is at `start`, if it has one."""
    module = Module.at(Memory(pid), start, "")
    return module.build_id if module else None


def build_ids(procfs: ProcFS, pid: int) -> dict[str, str]:
    """Return the build id of each library that has one, by its path as `maps` gives it."""
    modules = Modules(procfs, Memory(pid))
    return {module.path: module.build_id for module in modules if module.build_id}
