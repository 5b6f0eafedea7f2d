"""The blocks that were caught in one channel, where they came from, and what became of them."""

import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from memwatchdog.evidence.allocators.glibc.census import size_classes
from memwatchdog.evidence.elf.code import Code
from memwatchdog.evidence.trace.channels import Channel, Probe, Role
from memwatchdog.evidence.trace.rig import Armed, Hit
from memwatchdog.model.frames import Frame, blamed_index, is_runtime

MAX_BLOCKS = 100_000
_MAX_SITES = 20_000
_MAX_STACKS = 16
_MAX_SIZES = 64
_MAX_BLOCK_BYTES = 2**46
_SITE_DEPTH = 6
_MAPPING_CALL = re.compile("mmap|mremap")

Addresses = tuple[int, ...]


@dataclass(eq=False)
class Cover:
    """A stretch of time in which every release in the process was seen."""

    releases: list[Armed]

    @property
    def until(self) -> float:
        return min(armed.until for armed in self.releases)


@dataclass(eq=False, slots=True)
class Site:
    """The calls that share their innermost frames."""

    frames: list[Frame]
    library: str | None
    """None where only the runtime is on the stack, or the allocator maps memory for itself."""
    allocator: str
    stacks: dict[Addresses, Addresses] = field(default_factory=dict)
    sizes: Counter[int] = field(default_factory=Counter)
    longest_life_s: float = 0.0
    """Of its blocks that were seen to be released."""
    seen_again: int = 0
    """Blocks that outlived their cover, and turned out later to have been released."""
    passed: int = 0
    failed: int = 0
    missed: int = 0
    """Trials by watchpoint: blocks that lived, blocks that went, and times that none was caught."""

    @property
    def is_spotless(self) -> bool:
        return not (self.longest_life_s or self.seen_again)


@dataclass(eq=False, slots=True)
class Block:
    address: int
    born: float
    site: Site
    stack: Addresses
    caller: int
    probe: Probe
    cover: Cover
    chunk_bytes: int = 0
    size_class: int = 0
    """Both from glibc's header, once it has been read."""


class Ledger:
    def __init__(self, code: Code, channel: Channel) -> None:
        self.code, self.channel = code, channel
        self.blocks: dict[int, Block] = {}
        self.sites: dict[Addresses, Site] = {}
        self.slices: defaultdict[Probe, list[tuple[Armed, Cover, float]]] = defaultdict(list)
        """When each `ret` was armed, and on what share of the threads."""
        self.useful: Counter[Probe] = Counter()
        """Hits that showed an allocation."""
        self.maturity_s = 0.0
        """How long a block must be seen to live before it counts as kept."""
        self.focus: set[int] | None = None
        """While time is short, the only callers whose blocks are worth unwinding."""
        self.strays: defaultdict[int, list[float]] = defaultdict(list)
        """By caller, the latest times at which blocks that we never caught were released."""
        self.resizes: defaultdict[int, list[tuple[float, int]]] = defaultdict(list)
        """By caller, when it asked realloc for more than ever before, and for how much."""
        self._sizes_by_caller: dict[int, Counter[int]] = {}
        self._result_places: dict[Addresses, int] = {}
        self._called: dict[int, bool] = {}
        self._entries = {probe.address for probe in channel.entries}
        self._inside = channel.module if is_runtime(channel.module.name, None) else None

    def sizes(self, site: Site) -> Counter[int]:
        """Return the sizes that were asked for at a site or, failing that, by its caller."""
        return site.sizes or self._sizes_by_caller.get(next(iter(site.stacks))[0], Counter())

    def sites_of(self, library: str) -> list[Site]:
        return [site for site in self.sites.values() if site.library == library]

    def passes(self, library: str) -> int:
        return sum(site.passed for site in self.sites_of(library))

    def newest(self, cover: Cover) -> Iterator[Block]:
        return takewhile(lambda block: block.cover is cover, reversed(self.blocks.values()))

    def thin(self) -> None:
        """Make room by dropping the oldest half of what was caught, with its time under watch."""
        blocks = list(self.blocks.values())
        cut = blocks[len(blocks) // 2].born
        self.blocks = {block.address: block for block in blocks if block.born >= cut}
        for slices in self.slices.values():
            slices[:] = [each for each in slices if each[0].until >= cut]
        for site in self.sites.values():
            site.seen_again = (site.seen_again + 1) // 2

    def by_library(self) -> dict[str, dict[Site, list[Block]]]:
        """Return the blocks that have not been seen to go."""
        found: dict[str, dict[Site, list[Block]]] = {}
        for block in self.blocks.values():
            found.setdefault(block.site.library or "", {}).setdefault(block.site, []).append(block)
        return found

    def record(self, hit: Hit, cover: Cover | None) -> None:
        role = hit.armed.probe.role
        if role is Role.RELEASE:
            self._released(hit)
        elif role is Role.ENTRY:
            self._entered(hit)
        elif role is Role.RETURN and cover:
            self._returned(hit, cover)

    def _released(self, hit: Hit) -> None:
        address, length, _ = hit.arguments
        if hit.armed.probe.size_arguments:
            self._resized(hit)
        block = self.forget(address, hit.time)
        if self.channel.maps and hit.armed.probe.function == "munmap":
            for other in [other for other in self.blocks if address < other < address + length]:
                self.forget(other, hit.time)
            if block and length < min(self.sizes(block.site), default=0) // 2:
                block.address += length  # Its head was trimmed, for alignment.
                self.blocks[block.address] = block
        if address and not block and (hit.caller in self.strays or len(self.strays) < _MAX_SITES):
            times = self.strays[hit.caller]
            times.append(hit.time)
            del times[:-8]

    def _resized(self, hit: Hit) -> None:
        if hit.arguments[0] and (hit.caller in self.resizes or len(self.resizes) < _MAX_SITES):
            size, records = _size(hit), self.resizes[hit.caller]
            if not records or records[-1][1] < size < _MAX_BLOCK_BYTES:
                records.append((hit.time, size))
                if len(records) > _MAX_SIZES:
                    del records[1::2]

    def forget(self, address: int, moment: float) -> Block | None:
        """Note that a block had been released by this time."""
        block = self.blocks.pop(address, None)
        if block:
            site, until = block.site, block.cover.until
            site.longest_life_s = max(site.longest_life_s, min(moment, until) - block.born)
            site.seen_again += moment > until
        return block

    def _entered(self, hit: Hit) -> None:
        stack, site = self._locate(hit)
        if site is None or not site.library or (size := _size(hit)) > _MAX_BLOCK_BYTES:
            return
        self.useful[hit.armed.probe] += 1
        self._called[hit.caller] = True
        for sizes in (site.sizes, self._sizes_by_caller.setdefault(stack[0], Counter())):
            if size in sizes or len(sizes) < _MAX_SIZES:
                sizes[size] += 1
        if hit.armed.probe.function == "posix_memalign":
            self._result_places[stack[:_SITE_DEPTH]] = hit.arguments[0] - hit.sp

    def _returned(self, hit: Hit, cover: Cover) -> None:
        probe, address = hit.armed.probe, hit.result
        if probe.borrowed and not self._calls_us(hit.caller):
            return
        if self.focus is not None and hit.caller not in self.focus:
            self.forget(address, hit.time)
            return
        stack, site = self._locate(hit)
        if probe.function == "posix_memalign" and not probe.borrowed:
            slot = self._result_places.get(stack[:_SITE_DEPTH], -8) // 8
            address = hit.stack[slot] if 0 <= slot < len(hit.stack) else 0
        if not 4096 <= address < 2**56 or address % 8:
            return
        known = self.blocks.get(address)
        if known and known.cover is cover and known.stack == stack and hit.time - known.born < 1e-3:
            return  # One call, leaving two functions: realloc returns what its malloc did.
        self.forget(address, hit.time)
        if site and site.library and hit.time <= cover.until:
            self.useful[probe] += 1
            self.blocks[address] = Block(address, hit.time, site, stack, hit.caller, probe, cover)

    def _calls_us(self, caller: int) -> bool:
        if caller not in self._called and len(self._called) < _MAX_SITES:
            self._called[caller] = self.code.callee(caller) in self._entries
        return self._called.get(caller, False)

    def _locate(self, hit: Hit) -> tuple[Addresses, Site | None]:
        whole = stack = self.code.unwind(hit.stack, hit.sp, hit.fp, hit.caller)
        if (inside := self._inside) and not self.channel.maps:
            while len(stack) > 1 and inside.start <= stack[0] < inside.end:
                stack = stack[1:]
        site = self.sites.get(stack[:_SITE_DEPTH])
        if site is None:
            if len(self.sites) >= _MAX_SITES:
                return stack, None
            site = self.sites[stack[:_SITE_DEPTH]] = self._new_site(whole, hit.armed.probe)
        if len(site.stacks) < _MAX_STACKS:
            site.stacks.setdefault(stack, stack)
        return site.stacks.get(stack) or next(iter(site.stacks)), site

    def _new_site(self, stack: Addresses, probe: Probe) -> Site:
        if not self.code.modules.at(stack[0]):
            self.code.refresh()
        frames = self.code.frames(stack)
        blamed = blamed_index(frames)
        runtime = frames[:blamed]
        allocator = (runtime[-1].function if runtime else None) or probe.function
        if blamed is None or (self.channel.maps and _serves_allocator(runtime)):
            return Site(frames, None, allocator)
        return Site(frames, frames[blamed].library or "[generated code]", allocator)

    def poll(self) -> None:
        """Forget the blocks that the allocator's own records show to be gone."""
        now, blocks = time.monotonic(), list(self.blocks.values())
        if not self.channel.has_headers or not blocks:
            return
        addresses = np.array([block.address for block in blocks], np.int64)
        heads = np.frombuffer(self.code.memory.gather((addresses - 8).tolist(), 8), np.int64)
        chunks = np.where((heads > 0) & (heads < _MAX_BLOCK_BYTES), heads & -16, 0)
        after = self.code.memory.gather((addresses + chunks - 8).tolist(), 8)
        held = (chunks > 0) & ((heads & 2 != 0) | (np.frombuffer(after, np.int64) & 1 != 0))
        rows = zip(
            blocks, held.tolist(), chunks.tolist(), size_classes(chunks).tolist(), strict=True
        )
        for block, in_use, chunk, size_class in rows:
            if not in_use or block.chunk_bytes not in (0, chunk):
                self.forget(block.address, now)
            block.chunk_bytes, block.size_class = chunk, size_class


def _size(hit: Hit) -> int:
    return math.prod(hit.arguments[index] for index in hit.armed.probe.size_arguments)


def _serves_allocator(runtime: list[Frame]) -> bool:
    """malloc's own mappings belong to all who use the heap, not to whoever made it grow."""
    return any(f.allocates and not _MAPPING_CALL.search(f.function or "") for f in runtime)
