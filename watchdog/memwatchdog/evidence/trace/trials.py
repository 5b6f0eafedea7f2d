"""Whom to put on trial in a busy program, and what counts as a release there.

Bursts see few of the releases, so most blocks seem to survive. But a site that does release has
some of its addresses turn up again in later bursts, and a site that leaks has none.
"""

import time
from collections.abc import Iterable
from typing import NamedTuple

from memwatchdog.evidence.trace.channels import Probe, Role
from memwatchdog.evidence.trace.growth import Growth
from memwatchdog.evidence.trace.ledger import Block, Ledger, Site
from memwatchdog.evidence.trace.rig import Armed, Hit

PASSES = 2
"""Blocks of a library that must outlive a watchpoint before it is blamed."""
_SHORTLIST = 12
_FILLING_S = 0.25
_LATE_S = 0.1


class Suspect(NamedTuple):
    library: str
    sites: dict[Site, float]
    """Each with its odds of leaking."""
    callers: set[int] | None
    """None where any of the library's sites will do, also one that has not been seen yet."""
    probes: list[Probe]
    """The `ret` that each of its survivors came from."""

    def pick(self, blocks: Iterable[Block]) -> list[Block]:
        def wanted(site: Site) -> bool:
            if self.callers is None:
                return site.library == self.library and site.is_spotless
            return site in self.sites

        own = (block for block in blocks if wanted(block.site))
        return sorted(own, key=lambda block: (-self.sites.get(block.site, 0), block.born))


def next_suspect(ledger: Ledger, growth: Growth) -> Suspect | None:
    ranked = []
    for library, alive in ledger.by_library().items():
        if ledger.passes(library) < PASSES:
            ranked.append(_assess(ledger, growth, library, alive))
    odds, suspect = max(ranked, key=lambda pair: pair[0], default=(0, None))
    return suspect if odds > 1 else None


def _assess(
    ledger: Ledger, growth: Growth, library: str, alive: dict[Site, list[Block]]
) -> tuple[float, Suspect]:
    def odds(sites: Iterable[Site], spotless: float) -> float:
        own = list(sites)
        survivors = [b for site in own for b in alive.get(site, ()) if b.born < old]
        setbacks = sum(site.failed / (1 + 4 * site.passed) for site in own)
        setbacks += max(site.missed for site in own)
        found = len(survivors) / (1 + sum(site.seen_again for site in own)) / (1 + setbacks) ** 2
        if len(survivors) >= 2 and all(site.is_spotless for site in own):
            found *= spotless
        if ledger.channel.has_headers and growth.follows_heap and survivors:
            classes = growth.in_use({block.size_class for block in survivors})
            found *= 20 if classes.is_clear else 4 if classes.rising else 1
        return found

    old = time.monotonic() - 1
    likeliest = sorted(alive, key=lambda site: -len(alive[site]) / (1 + site.seen_again))
    sites = {site: odds([site], 10) for site in likeliest[:_SHORTLIST]}
    best, pooled = max(sites.values()), odds(ledger.sites_of(library), 100)
    sites = {site: value for site, value in sites.items() if value >= best / 2}
    blocks = [block for site in sites for block in alive[site]]
    # The leak may be spread over many sites, with a few samples each.
    spread = pooled > 2 * best and sum(site.is_spotless for site in alive) > len(alive) / 2 > 1
    callers = None if spread else {block.caller for block in blocks}
    suspect = Suspect(library, sites, callers, [block.probe for block in blocks])
    failures = sum(site.failed for site in ledger.sites_of(library))
    return max(best / (1 + failures / 4), pooled), suspect


def watched_in_time(block: Block, watch: Armed) -> bool:
    """In a gap a block could be released, and its address be taken by the real leak.

    On a loaded machine we are often late. That is forgiven only for a moment, and only where no
    block of the site has ever been seen to go.
    """
    return watch.since <= block.cover.until + _LATE_S * block.site.is_spotless


def shows_release(ledger: Ledger, block: Block, hit: Hit) -> bool:
    channel = ledger.channel
    if hit.armed.probe.role is Role.HEADER:  # Work on its neighbours reads the word too.
        return any(start <= hit.ip <= end for start, end in channel.release_code)
    # jemalloc leaves a freed block untouched, so any late write may be its next owner's.
    by_allocator = channel.module.start <= hit.ip < channel.module.end
    return by_allocator or hit.time - block.born > _FILLING_S
