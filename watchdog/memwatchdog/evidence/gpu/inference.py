"""Decides from a ledger which sites keep their blocks. It is pure.

No counter need show GPU memory, so nothing can confirm the growth. Instead the releases are made to
add up: a queue that is longer than the run keeps every block that we see, but it also releases
blocks that we never saw, at the same rate.
"""

from collections import defaultdict
from typing import NamedTuple

from memwatchdog.evidence.gpu.ledger import GpuBlock, GpuSite, Ledger, ReleaseSite
from memwatchdog.evidence.trace.inference.survivors import moments
from memwatchdog.evidence.trace.inference.thresholds import THRESHOLDS

_AGE_SHARE = 0.3
"""A block is kept once it has lived for this share of the time traced."""
_MOST = 0.6
"""Where some handles may be those of other calls, a site keeps all of its blocks or none."""
_ALIKE = 2.0
"""A site and the place that releases its blocks have rates within this factor, sampling and all."""


class Keeper(NamedTuple):
    site: GpuSite
    blocks: list[GpuBlock]
    blocks_per_second: float
    kept_share: float

    @property
    def block_bytes(self) -> float:
        sizes = self.site.sizes
        return sum(size * count for size, count in sizes.items()) / (sizes.total() or 1)

    @property
    def bytes_per_second(self) -> float:
        return self.blocks_per_second * self.block_bytes


class Findings(NamedTuple):
    keepers: list[Keeper]
    queues: list[Keeper]
    """Their blocks outlived the run too, but as many older ones were released."""


def find_keepers(ledger: Ledger) -> Findings:
    blocks: defaultdict[GpuSite, list[GpuBlock]] = defaultdict(list)
    for block in ledger.blocks.values():
        blocks[block.site].append(block)
    candidates = list(filter(None, (_keeper(ledger, site, own) for site, own in blocks.items())))
    doubtful: set[GpuSite] = set()
    for place in ledger.release_sites.values():
        if not place.is_explained and place.releases:
            doubtful |= _may_feed(place, place.releases / ledger.traced_s, candidates)
    return Findings(
        [one for one in candidates if one.site not in doubtful],
        [one for one in candidates if one.site in doubtful],
    )


def _keeper(ledger: Ledger, site: GpuSite, blocks: list[GpuBlock]) -> Keeper | None:
    traced_s = ledger.traced_s
    least_s = max(THRESHOLDS.min_age_s, _AGE_SHARE * traced_s)
    age_s = max(least_s, THRESHOLDS.life_margin * site.longest_life_s)
    kept = [block for block in blocks if block.proved_s >= age_s]
    if moments(block.born for block in kept) < THRESHOLDS.min_moments:
        return None
    if min(block.proved_s for block in kept) > age_s + THRESHOLDS.recent_share * traced_s:
        return None  # It has stopped adding to them.
    usual_s = THRESHOLDS.life_margin * site.longest_life_s
    overdue = sum(block.proved_s > usual_s for block in blocks)
    share = overdue / (overdue + site.released)
    if not site.is_exact:
        if share < _MOST:
            return None
        share = 1.0
    return Keeper(site, kept, ledger.calls_per_second(site) * share, share)


def _may_feed(place: ReleaseSite, per_second: float, candidates: list[Keeper]) -> set[GpuSite]:
    """Return the sites whose older blocks these releases could be of."""

    def is_alike(rate: float) -> bool:
        return per_second / _ALIKE <= rate <= per_second * _ALIKE

    own = [one for one in candidates if one.site.call.library == place.library]
    for group in (own, candidates):
        if alike := {one.site for one in group if is_alike(one.blocks_per_second)}:
            return alike
        slower = [one for one in group if one.blocks_per_second < per_second]
        if sum(one.blocks_per_second for one in slower) >= per_second / _ALIKE:
            return {one.site for one in slower}
    return set()


def is_settled(ledger: Ledger) -> bool:
    """Say whether every site has been seen to release, and holds nothing older than it released."""
    return all(site.released for site in ledger.sites.values()) and all(
        block.proved_s <= THRESHOLDS.settled_s + THRESHOLDS.life_margin * block.site.longest_life_s
        for block in ledger.blocks.values()
    )
