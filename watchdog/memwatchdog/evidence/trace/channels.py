"""Where each allocator in a process hands out memory, and where it takes that memory back."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from memwatchdog.evidence.allocators.glibc.arenas import is_glibc
from memwatchdog.evidence.elf.code import Code
from memwatchdog.evidence.elf.demangle import demangle
from memwatchdog.evidence.elf.module import Module

_MAX_CHANNELS = 16
_MAX_RETURNS = 24
_PREFIXES = ("", "je_", "_rjem_", "mi_", "tc_")
# The functions that allocate, each with the arguments whose product is the size. Then the
# functions that release those blocks, the commonest first.
_FAMILIES: tuple[tuple[dict[str, tuple[int, ...]], tuple[str, ...]], ...] = (
    (
        {
            "malloc": (0,),
            "calloc": (0, 1),
            "realloc": (1,),
            "posix_memalign": (2,),
            "aligned_alloc": (1,),
            "memalign": (1,),
            "valloc": (0,),
        },
        ("free", "realloc"),
    ),
    ({"_Znwm": (0,), "_ZnwmRKSt9nothrow_t": (0,)}, ("_ZdlPvm", "_ZdlPv")),
    ({"_Znam": (0,), "_ZnamRKSt9nothrow_t": (0,)}, ("_ZdaPvm", "_ZdaPv")),
    ({"_ZnwmSt11align_val_t": (0,)}, ("_ZdlPvmSt11align_val_t", "_ZdlPvSt11align_val_t")),
    ({"mallocx": (0,), "rallocx": (1,)}, ("sdallocx", "dallocx", "rallocx")),
    ({"mmap": (1,), "mremap": (2,)}, ("munmap", "mremap")),
)


class Role(Enum):
    ENTRY = auto()
    """Of an allocating function: gives the size and the stack."""
    RETURN = auto()
    """One of its `ret` instructions: gives the block and the stack."""
    RELEASE = auto()
    HEADER = auto()
    """A watchpoint on the word before a glibc block, which `free` reads."""
    CONTENT = auto()
    """A watchpoint on writes to a block's first word."""


class Probe(NamedTuple):
    address: int
    role: Role
    function: str = ""
    size_arguments: tuple[int, ...] = ()
    borrowed: bool = False
    """A `ret` in code that the function jumps to, and others may too: calloc ends in memset."""

    @property
    def takes_stack(self) -> bool:
        return self.role in (Role.ENTRY, Role.RETURN)


@dataclass(eq=False)
class Channel:
    """Blocks from `entries` go back through `releases`. A thread has too few slots for two."""

    module: Module
    entries: list[Probe] = field(default_factory=list)
    returns: list[Probe] = field(default_factory=list)
    releases: list[Probe] = field(default_factory=list)
    release_code: list[tuple[int, int]] = field(default_factory=list)
    has_headers: bool = False
    """glibc keeps each block's size in the word before it."""

    @property
    def maps(self) -> bool:
        return self.entries[0].function == "mmap"

    @property
    def name(self) -> str:
        return f"{self.entries[0].function} in {self.module.name}"


def find_channels(code: Code) -> list[Channel]:
    """Every loaded allocator counts: a library loaded with RTLD_DEEPBIND skips a preloaded one."""
    found: list[Channel] = []
    for module in code.modules:
        if module.name.startswith("ld-") and not module.name.startswith("ld-musl"):
            continue
        functions = _Functions(code, module, is_program=module.name == code.modules.program_name)
        own: list[Channel] = []
        for allocating, releasing in _FAMILIES if functions.prefix is not None else ():
            if channel := functions.channel(allocating, releasing):
                _add(own, channel)
        found += own
    return found[:_MAX_CHANNELS]


def _add(channels: list[Channel], new: Channel) -> None:
    """Where one family is another's alias, or jumps into it, they are one channel."""
    for old in channels:
        own = {probe.address for probe in old.returns if not probe.borrowed}
        if new.returns[0].address in own:
            old.entries = _distinct(old.entries + new.entries)
            old.returns = _distinct(old.returns + new.returns)
            old.releases = _distinct(old.releases + new.releases)
            return
    channels.append(new)


def _distinct(probes: list[Probe]) -> list[Probe]:
    first: dict[int, Probe] = {}
    for probe in sorted(probes, key=lambda probe: probe.borrowed):
        first.setdefault(probe.address, probe)
    return list(first.values())


class _Functions:
    def __init__(self, code: Code, module: Module, *, is_program: bool) -> None:
        self._code, self._module = code, module
        self._tables = [module.exports, *([module.private_symbols] if is_program else [])]
        self.prefix = next(
            (p for p in _PREFIXES if self._extent(f"{p}malloc") and self._extent(f"{p}free")), None
        )

    def _extent(self, symbol: str) -> tuple[int, int] | None:
        extent = next(filter(None, (table.find(symbol) for table in self._tables)), None)
        inside = extent and self._module.start <= extent[0] < extent[1] <= self._module.end
        return extent if inside else None

    def _find(self, name: str) -> tuple[int, int] | None:
        return self._extent(f"{self.prefix}{name}") or self._extent(name)

    def channel(
        self, allocating: dict[str, tuple[int, ...]], releasing: tuple[str, ...]
    ) -> Channel | None:
        if not self._find(next(iter(allocating))):
            return None
        channel = Channel(self._module)
        for name, sizes in allocating.items():
            if extent := self._find(name):
                shown = demangle(name)
                channel.entries.append(Probe(extent[0], Role.ENTRY, shown, sizes))
                channel.returns += [
                    Probe(at, Role.RETURN, shown, borrowed=not extent[0] <= at < extent[1])
                    for at in list(self._code.returns(*extent))[:_MAX_RETURNS]
                ]
        for name in releasing:
            if extent := self._find(name):
                if name not in allocating:  # The many kinds of delete end in a few functions.
                    extent = self._code.forwarded(*extent)
                sizes = allocating.get(name, ())
                channel.releases.append(Probe(extent[0], Role.RELEASE, name, sizes))
                channel.release_code.append(extent)
        channel.entries, channel.returns = _distinct(channel.entries), _distinct(channel.returns)
        channel.releases = _distinct(channel.releases)
        glibc = is_glibc(self._module) or bool(self._extent("_int_malloc"))
        channel.has_headers = glibc and "malloc" in allocating
        return channel if channel.returns and channel.releases else None
