"""Holds the blocks that survived against the growth that was measured. Blame needs both."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from memwatchdog.evidence.trace.channels import Probe
from memwatchdog.evidence.trace.growth import Growth, Trend, trend
from memwatchdog.evidence.trace.ledger import Addresses, Block, Ledger, Site
from memwatchdog.evidence.trace.trials import PASSES
from memwatchdog.model.blame import Culprit, Stack
from memwatchdog.model.errors import ProcessGone
from memwatchdog.model.frames import Frame, blamed_index, entry_function

_MAX_STACKS = 500
_LIFE_MARGIN = 1.5
_MOMENT_S = 0.5
_RECENT_SHARE = 0.3
_MIN_RESIZES = 6
_MAX_SLOWING = 50


@dataclass(slots=True)
class Kept:
    """What one stack keeps."""

    ledger: Ledger
    site: Site
    stack: Addresses
    blocks: list[Block] = field(default_factory=list)
    bytes: int = 0
    bytes_per_second: float = 0.0
    by_trial: bool = False


def find_kept(ledger: Ledger, growth: Growth, *, final: bool) -> list[Kept]:
    """Return the stacks whose blocks pile up. Where growth is lost in noise, only at the end."""
    with suppress(ProcessGone):
        ledger.poll()
    weighing = _Weighing(ledger, growth)
    found: list[Kept] = []
    for library, alive in ledger.by_library().items():
        kept = weighing.kept(library, alive)
        if weighing.piles_up(kept) or (final and weighing.never_releases(library, kept, alive)):
            found += kept
    found = weighing.without_caches(found)
    weighing.scale(found)
    return found + list(weighing.growing_blocks())


class _Weighing:
    def __init__(self, ledger: Ledger, growth: Growth) -> None:
        self._ledger, self._growth, self._now = ledger, growth, time.monotonic()
        self._by_class = ledger.channel.has_headers and growth.follows_heap
        self._exact = self._by_class or ledger.channel.maps
        """Whether the measure counts every byte handed out. Resident memory needs a touch."""
        if self._by_class:
            self._total = growth.in_use()
        else:
            resident = growth.resident()
            self._total = growth.virtual() if self._exact or not resident.rising else resident
        self._recent = self._now - _RECENT_SHARE * self._total.seconds
        self._exposure = cache(self._exposure_s)
        self.evicting = cache(self._evicting)

    def _classes(self, kept: Iterable[Kept]) -> Trend:
        classes = {block.size_class for one in kept for block in one.blocks}
        return self._growth.in_use(classes) if self._by_class else Trend()

    def kept(self, library: str, alive: dict[Site, list[Block]]) -> list[Kept]:
        tried = self._ledger.passes(library) >= PASSES
        found = []
        for site, blocks in alive.items():
            kept = self._survivors(site, blocks, by_trial=False)
            if tried and self._shares_verdict(site, len(blocks)):
                kept = self._survivors(site, blocks, by_trial=True)
            classes = self._classes(kept) if kept else Trend()
            unproved = self._by_class and kept and kept[0].by_trial and not site.passed
            if not classes.rules_out(_bytes(kept)) and (classes.rising or not unproved):
                found += kept
        return found

    def _shares_verdict(self, site: Site, alive: int) -> bool:
        if self._ledger.channel.has_headers:
            return bool(site.passed) or not site.seen_again
        # A block that is released and never written to again passes its trial all the same.
        return site.seen_again <= alive / 20 and (bool(site.passed) or not site.seen_again)

    def _survivors(self, site: Site, blocks: list[Block], *, by_trial: bool) -> list[Kept]:
        sizes = self._ledger.sizes(site)
        mean = sum(size * count for size, count in sizes.items()) // max(sizes.total(), 1)
        age_s = max(self._ledger.maturity_s, round(_LIFE_MARGIN * site.longest_life_s, 1))
        stacks: dict[Addresses, Kept] = {}
        for block in blocks:
            seen_until = self._now if by_trial else min(block.cover.until, self._now)
            if seen_until - block.born >= age_s and (size := block.chunk_bytes or mean):
                if block.stack not in stacks:
                    stacks[block.stack] = Kept(self._ledger, site, block.stack, by_trial=by_trial)
                one = stacks[block.stack]
                one.blocks.append(block)
                one.bytes += size
                one.bytes_per_second += size / self._exposure(block.probe, age_s, by_trial)
        return list(stacks.values())

    def _exposure_s(self, probe: Probe, age_s: float, by_trial: bool) -> float:
        """Return for how long this `ret` could catch blocks that have since come of age."""
        seconds = 0.0
        for armed, cover, share in self._ledger.slices[probe]:
            until = min(cover.until, self._now)
            latest = (self._now if by_trial else until) - age_s
            seconds += share * max(0.0, min(armed.until, until, latest) - armed.since)
        return max(seconds, 0.01)

    def piles_up(self, kept: list[Kept]) -> bool:
        if _moments(kept) < 2 or self._total.rules_out(_bytes(kept)):
            return False
        if self._total.rising:
            return True
        classes, library = self._classes(kept), kept[0].site.library
        # Where others free in batches, live bytes swing widely, and only their peak shows growth.
        peak = self._growth.resident()
        peak_grows = peak.is_clear and not peak.rules_out(_bytes(kept)) and _moments(kept) >= 4
        return classes.is_striking or (
            (classes.is_clear or peak_grows) and library not in self.evicting()
        )

    def never_releases(
        self, library: str, kept: list[Kept], alive: dict[Site, list[Block]]
    ) -> bool:
        """A full cache keeps each new block too, but gives up an old one for it."""
        enough = 8 if any(one.by_trial for one in kept) else 4  # Bursts miss most evictions.
        if _moments(kept) < enough or library in self.evicting():
            return False
        goes_on = any(alive[one.site][-1].born > self._recent for one in kept)
        return goes_on and not (self._exact and self._total.rules_out(_bytes(kept)))

    def without_caches(self, kept: list[Kept]) -> list[Kept]:
        """With no size classes to tell them apart, a leak's growth would vouch for a full cache."""
        if self._by_class or not kept:
            return kept
        keepers = [one for one in kept if one.site.library not in self.evicting()]
        suffice = sum(one.bytes_per_second for one in keepers) > self._total.bytes_per_second / 2
        return keepers if keepers and suffice else kept

    def _evicting(self) -> set[str | None]:
        """Return the libraries that lately released several blocks that we never caught."""
        counts: Counter[str | None] = Counter()
        with suppress(ProcessGone):
            for caller, times in self._ledger.strays.items():
                frames = self._ledger.code.frames([caller])
                blamed = blamed_index(frames)
                late = sum(moment > self._now - self._total.seconds / 2 for moment in times)
                counts[None if blamed is None else frames[blamed].library] += late
        return {library for library, count in counts.items() if count >= 3}

    def scale(self, kept: list[Kept]) -> None:
        """Tracing gives the proportions; the rate is better taken from what was measured."""
        if not (traced := sum(one.bytes_per_second for one in kept)):
            return
        total = self._total.bytes_per_second if self._total.rising else 0.0
        classes = self._classes(kept)
        slowed = any(one.by_trial for one in kept)  # A burst slows the program, so rates run low.
        if classes.is_clear and (classes.bytes_per_second > 0.8 * total or slowed):
            rate = classes.bytes_per_second
        elif total and (slowed or (traced > 0.6 * total and (self._exact or traced < 1.5 * total))):
            rate = total if self._exact else min(total, _MAX_SLOWING * traced)
        elif slowed and (resident := self._growth.resident().bytes_per_second) > traced:
            rate = min(resident, _MAX_SLOWING * traced)  # Heap walks were too few for a trend.
        else:
            rate = max(traced, classes.bytes_per_second if classes.is_clear else 0.0)
        for one in kept:
            one.bytes_per_second *= rate / traced

    def growing_blocks(self) -> Iterator[Kept]:
        """A buffer that realloc makes ever larger leaves no survivors."""
        total = self._total.bytes_per_second
        for caller, records in self._ledger.resizes.items() if self._total.rising else ():
            if len(records) < _MIN_RESIZES or records[-1][0] < self._recent:
                continue
            sizes = trend(records)
            if not sizes.is_clear or not total / 3 < sizes.bytes_per_second < 3 * total:
                continue
            sites = (s for key, s in self._ledger.sites.items() if key[0] == caller and s.library)
            if site := max(sites, key=lambda site: max(site.sizes, default=0), default=None):
                grown, stack = records[-1][1] - records[0][1], next(iter(site.stacks))
                yield Kept(self._ledger, site, stack, [], grown, sizes.bytes_per_second)


def _bytes(kept: list[Kept]) -> int:
    return sum(one.bytes for one in kept)


def _moments(kept: list[Kept]) -> int:
    """Count the separate times at which the blocks were born. A one-time leak has one."""
    count, last = 0, -1.0
    for born in sorted(block.born for one in kept for block in one.blocks):
        if born > last + _MOMENT_S:
            count, last = count + 1, born
    return count


def name_culprits(kept: list[Kept], growth_rate: float, lost: set[int] | None) -> list[Culprit]:
    """`lost` holds those of the kept addresses that nothing points to, if that is known."""
    whole = max(growth_rate, sum(one.bytes_per_second for one in kept))
    libraries: dict[str, list[Kept]] = {}
    for one in sorted(kept, key=lambda one: -one.bytes_per_second):
        libraries.setdefault(one.site.library or "", []).append(one)
    culprits = []
    for library, own in libraries.items():
        rate = sum(one.bytes_per_second for one in own)
        stacks = tuple(map(_stack, own[:_MAX_STACKS]))
        details = (stacks[0].frames[0].build_id, _usual_size(own), _unreachable(own, lost))
        culprits.append(Culprit(library, rate, rate / whole, stacks, *details))
    return sorted(culprits, key=lambda culprit: -culprit.bytes_per_second)


def _stack(kept: Kept) -> Stack:
    frames: list[Frame] = kept.site.frames
    with suppress(ProcessGone):
        frames = kept.ledger.code.frames(kept.stack)
    frames = frames[blamed_index(frames) :]
    return Stack(
        tuple(frames),
        kept.bytes,
        max(len(kept.blocks), 1),
        kept.bytes_per_second,
        entry_function(frames, kept.ledger.code.modules.program_name),
        kept.site.allocator,
    )


def _usual_size(kept: list[Kept]) -> int | None:
    """Return the size, as it was asked for, of the blocks that make up most of the growth."""
    rates: defaultdict[int, float] = defaultdict(float)
    for one in kept:
        asked = one.ledger.sizes(one.site)
        for chunk, blocks in Counter(block.chunk_bytes for block in one.blocks).items():
            fits = {s: n for s, n in asked.items() if not chunk or 0 < chunk - s <= 32 + s // 32}
            for size, count in fits.items():
                share = blocks / len(one.blocks) * count / sum(fits.values())
                rates[size] += one.bytes_per_second * share
    whole = sum(one.bytes_per_second for one in kept)
    return next((size for size, rate in rates.items() if rate > 0.6 * whole), None)


def _unreachable(kept: list[Kept], lost: set[int] | None) -> bool | None:
    """Stale pointers make some lost blocks look reachable, so a quarter is enough."""
    addresses = [b.address for one in kept if one.ledger.channel.has_headers for b in one.blocks]
    if lost is None or not addresses:
        return None
    share = len(lost.intersection(addresses)) / len(addresses)
    return True if share >= 0.25 else False if share < 0.05 and len(addresses) >= 8 else None
