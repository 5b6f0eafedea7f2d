"""Traces a busy program in bursts, each on a few threads, and proves suspects with watchpoints.

A burst ends when the kernel's caps run out. One block of a suspect's may be put under a watchpoint
before that, so that there is no moment in which its own thread could release it unseen.
"""

import math
import random
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from memwatchdog.evidence.trace.apis import Api, Probe, Role
from memwatchdog.evidence.trace.budget import share_out
from memwatchdog.evidence.trace.inference.growth import Growth
from memwatchdog.evidence.trace.inference.profile import Block, Site
from memwatchdog.evidence.trace.inference.suspects import rank_suspects
from memwatchdog.evidence.trace.samples import CodeMapped, Hit
from memwatchdog.evidence.trace.scouting import Scout
from memwatchdog.evidence.trace.session import MAX_SAMPLED_THREADS, OpenWindow, Session
from memwatchdog.evidence.trace.watches import Watch, Watches

_LONGEST_BURST_S = 0.3
_READY_CREDIT = 0.9
_COMPANION_SHARE = 0.2  # Of a burst's hits, for the threads beside the one that it aims at.
_SAMPLES_SHARE = 0.45  # Of its hits. As many go to releases.
_LIKELY_SUSPECT_SHARE, _SUSPECT_SHARE = 0.8, 0.3  # Of the bursts.
_DELAYED_SHARE = 0.2
_LATE_SHARE = 0.6
_DELAYS_S = (1e-4, 0.1)
_LOOK_S = 0.01
_SCOUTING_S = 0.15
_CHORES_S = 0.4
_MAX_SPECULATING_THREADS = 32  # With more, a watch costs too much to be set on the off chance.
_UNWINDS_A_LOOK = 24
_SECOND_WATCH_ODDS = 2.0


class Phase(NamedTuple):
    """Where in a request a burst begins to sample. Otherwise it would see only their starts."""

    delay_s: float = 0.0
    """From the thread's next allocation, for requests that take long."""
    releases: int = 0
    """Traced before any allocation is, for requests too quick to be timed."""


class Aim(NamedTuple):
    thread: int
    probe: Probe | None = None
    phase: Phase = Phase()


class Bursts:
    def __init__(self, session: Session, scout: Scout, api: Api, min_age_s: float) -> None:
        self._session, self._scout, self._api, self._min_age_s = session, scout, api, min_age_s
        self.watches = Watches(session, api, min_age_s)
        self.suspects: dict[Site, float] = {}
        self._phases: dict[float, Phase] = {}
        """By the time at which the window opened."""
        self._hot: set[int] = set()
        """Threads that have used up a burst."""
        self._chores_at = 0.0

    @property
    def _free_slots(self) -> int:
        return self._session.probes.slots - len(self.watches.active)

    def run(self) -> Iterator[None]:
        """Yield whenever there is time for other work."""
        session = self._session
        session.on_watch_hit = self.watches.on_hit
        while True:
            has_room = self._free_slots > len(session.releases_of(self._api))
            if has_room and self._is_ready():
                self._burst(self._aim())
                self._chores_at = min(self._chores_at, time.monotonic() + _CHORES_S / 4)
            else:
                self._wait(has_room)
            self.watches.review()
            if time.monotonic() > self._chores_at:
                session.do_chores(self._api)
                growth = Growth(session.profile)
                self.suspects = rank_suspects(
                    session.profile, growth, self._api.name, self._min_age_s
                )
                self._drop_weak_watches()
                self._chores_at = time.monotonic() + _CHORES_S
            yield

    def _is_ready(self) -> bool:
        budget = self._session.budget
        return budget.credit >= _READY_CREDIT and not budget.is_overdrawn

    def _wait(self, has_room: bool) -> None:
        """Scout meanwhile or, when watches leave no room for bursts, ask for their sites' sizes."""
        session, caps = self._session, None
        weights = session.rotation.scouting_weights([self._api])
        probes = [self._api.entries[0], *session.rotation.draw(weights, self._free_slots - 1)]
        unsized = [watch for watch in self.watches.active if not watch.site.sizes]
        if unsized and not has_room and self._is_ready() and not session.window_inheritance:
            probes = [self._entry_for(unsized[0].site)]
            caps = {unsized[0].thread: min(session.budget.burst_hits, session.most_samples)}
        elif session.budget.is_overdrawn or not has_room:
            probes = []
        end = time.monotonic() + _SCOUTING_S
        with self._scout.sampling(list(dict.fromkeys(probes)), caps):
            while time.monotonic() < end and not (has_room and self._is_ready()):
                session.tick()

    def _entry_for(self, site: Site) -> Probe:
        addresses = {block.probe for block in site.blocks.values()}
        names = {probe.function for probe in self._api.returns if probe.address in addresses}
        return next((p for p in self._api.entries if p.function in names), self._api.entries[0])

    def _aim(self) -> Aim:
        session = self._session
        suspects = [site for site in self._wanted() if site.blocks]
        lead = self._scout.next_lead(self._api.name) if not self.watches.active else None
        is_likely = any(self.suspects[site] >= _SECOND_WATCH_ODDS for site in suspects)
        share = _LIKELY_SUSPECT_SHARE if is_likely else _SUSPECT_SHARE
        if suspects and not lead and random.random() < share:
            (site,) = random.choices(suspects, [self.suspects[site] for site in suspects])
            block = random.choice(list(site.blocks.values()))
            probe = next(p for p in self._api.returns if p.address == block.probe)
            thread = (
                block.thread
                if block.thread in session.threads.running()
                else session.some_running(1)[0]
            )
            return Aim(thread, probe, self._phase_of(block))
        if lead:
            return Aim(lead.thread, lead.probe if lead.probe.role is Role.RETURN else None)
        delay_s = math.exp(random.uniform(*map(math.log, _DELAYS_S)))
        releases = random.randrange(session.budget.burst_hits)
        phase = Phase(
            delay_s * (random.random() < _DELAYED_SHARE), releases * (random.random() < _LATE_SHARE)
        )
        return Aim(self._explore(), None, phase)

    def _phase_of(self, block: Block) -> Phase:
        """Return a phase that starts shortly before the block was born."""
        delay_s, skipped = self._phases.get(block.window.opened_at, Phase())
        releases = (skipped + block.position) // 2 - self._samples // 4
        return Phase(delay_s, min(max(releases, 0), self._session.budget.burst_hits))

    @property
    def _samples(self) -> int:
        return min(
            int(self._session.budget.burst_hits * _SAMPLES_SHARE), self._session.most_samples
        )

    def _explore(self) -> int:
        """Prefer the threads that are known to allocate."""
        running = set(self._session.threads.running())
        known = list(running & {block.thread for block in self._session.profile.blocks.values()})
        return random.choice(known if known and random.random() < 0.5 else list(running))

    def _wanted(self) -> list[Site]:
        """A second watch stops the bursts, so it is only for a likely leak."""
        if not self.watches.active:
            return list(self.suspects)
        likely = (site for site, odds in self.suspects.items() if odds >= _SECOND_WATCH_ODDS)
        return [site for site in likely if site.late_releases <= len(site.blocks) / 4]

    def _drop_weak_watches(self) -> None:
        """Make way for a library that has become a far better suspect."""
        libraries = {site.call.library for site in self.suspects}
        if max(self.suspects.values(), default=0) >= _SECOND_WATCH_ODDS:
            for watch in [
                w
                for w in self.watches.active
                if w.site.call.library not in libraries and not w.site.is_spotless
            ]:
                self.watches.stop(watch)

    def _burst(self, aim: Aim) -> None:
        session = self._session
        others = [t for t in session.some_running(MAX_SAMPLED_THREADS) if t != aim.thread]
        weights = {aim.thread: 1.0} | {thread: _COMPANION_SHARE / len(others) for thread in others}
        probes = self._choose_probes(aim)
        samples, (delay_s, skipped) = self._samples, aim.phase
        skipped *= aim.thread in self._hot and not session.window_inheritance
        if delay_s and not session.window_inheritance:
            self._await_allocation(aim.thread, probes[0], delay_s)
        with session.open_window(self._api, samples, weights, {aim.thread: skipped}) as window:
            self._phases[session.profile.window.opened_at] = Phase(delay_s, skipped)
            sampling = session.prepare_sampling(probes[:1], share_out(samples, weights, 2))
            sampling += session.prepare_sampling(probes[1:], share_out(samples // 2, weights, 2))
            session.probes.enable(*window.releases)
            early = self._skip(window, aim.thread, skipped)
            session.probes.enable(*sampling)
            news, caught = self._follow(window, aim, sampling[0].exhausted)
            session.probes.disarm(*sampling)
            watch = self._watch(caught, list(weights)) if caught else None
            session.probes.disarm(*window.releases)
            latest, now = session.poll()
            session.record(early + news + latest, now)
            session.note_exposure(window, sampling)
        if any(aim.thread in armed.exhausted for armed in (*window.releases, *sampling)):
            self._hot.add(aim.thread)
        if watch and caught:
            if watch.armed.since <= window.until_on(caught[0].thread):
                self.watches.widen(watch)
            else:
                self.watches.stop(watch)

    def _choose_probes(self, aim: Aim) -> list[Probe]:
        rotation = self._session.rotation
        promising = {block.probe for site in self.suspects for block in site.blocks.values()}
        weights = rotation.weights(self._api, promising)
        live = {probe: weights[probe] for probe in rotation.live_returns(self._api)}
        returns = {probe: weights[probe] for probe in self._api.returns}
        first = aim.probe or rotation.draw(live or returns, 1)[0]
        others = {probe: weight for probe, weight in live.items() if probe != first}
        room = self._free_slots - len(self._session.releases_of(self._api)) - 1
        del returns[first]
        return [first, *rotation.draw(others or returns, room)]

    def _await_allocation(self, thread: int, probe: Probe, delay_s: float) -> None:
        session = self._session
        trigger = session.probes.prepare(
            probe, {thread: 1}, stack_bytes=session.recorder.stack_bytes
        )
        session.probes.enable(trigger)
        end = time.monotonic() + _LONGEST_BURST_S
        while trigger.is_intact and time.monotonic() < end:
            session.tick()
        session.disarm(trigger)
        time.sleep(delay_s)

    def _skip(self, window: OpenWindow, thread: int, releases: int) -> list[Hit | CodeMapped]:
        """Collect hits until the thread has made so many releases."""
        news: list[Hit | CodeMapped] = []
        end = time.monotonic() + _LONGEST_BURST_S
        while releases > 0 and time.monotonic() < end and window.until_on(thread) == math.inf:
            self._session.probes.wait(_LOOK_S)
            news += (latest := self._session.poll()[0])
            releases -= sum(isinstance(each, Hit) and each.thread == thread for each in latest)
        return news

    def _follow(
        self, window: OpenWindow, aim: Aim, exhausted: dict[int, float]
    ) -> tuple[list[Hit | CodeMapped], tuple[Hit, int, Site] | None]:
        """Collect hits until the burst ends or a block is caught. They are recorded later."""
        session, news = self._session, list[Hit | CodeMapped]()
        wanted = set(self._wanted())
        speculates = (
            not self.suspects
            and not self.watches.active
            and len(session.threads) <= _MAX_SPECULATING_THREADS
        )
        catcher = _Catcher(session, self._api, wanted, speculates)
        end = time.monotonic() + _LONGEST_BURST_S
        while (left_s := end - time.monotonic()) > 0 and session.budget.credit > -1:
            session.probes.wait(min(left_s, _LOOK_S))
            news += (latest := session.poll()[0])
            if window.until_on(aim.thread) < math.inf:
                break
            if session.can_arm_all and (caught := catcher.look(latest, window)):
                return news, caught
            if aim.thread in exhausted:
                break
        return news, None

    def _watch(self, caught: tuple[Hit, int, Site], threads: list[int]) -> Watch:
        hit, address, site = caught
        ordered = [hit.thread, *(thread for thread in threads if thread != hit.thread)]
        return self.watches.start(address, hit.time, site, ordered)


class _Catcher:
    """Looks among a burst's hits for a block of a wanted site that has outlived its siblings."""

    def __init__(self, session: Session, api: Api, wanted: set[Site], speculates: bool) -> None:
        self._session, self._api, self._wanted, self._speculates = session, api, wanted, speculates
        self._callers = {site.call.caller for site in wanted}
        self._hits: Counter[int] = Counter()
        self._fresh: dict[int, tuple[Hit, int]] = {}
        self._sites: dict[float, Site | None] = {}

    def look(
        self, news: list[Hit | CodeMapped], window: OpenWindow
    ) -> tuple[Hit, int, Site] | None:
        module, hits = self._api.allocator.module, self._hits
        for each in news:
            if isinstance(each, CodeMapped):
                self._session.recorder.code_mapped(each)
                continue
            role = each.probe.role
            if role is Role.RELEASE:
                hits[each.thread] += 1
                self._fresh.pop(each.arguments[0], None)
            elif role is Role.RETURN:
                hits[each.thread] += 1
                self._fresh.pop(each.result, None)
                if (
                    self._speculates
                    or each.caller in self._callers
                    or module.start <= each.caller < module.end
                ):
                    self._fresh[each.result or -1] = each, hits[each.thread]
        unwinds = 0
        for key, (hit, position) in list(self._fresh.items()):
            if hit.time not in self._sites:
                if (unwinds := unwinds + 1) > _UNWINDS_A_LOOK:
                    break
                self._sites[hit.time] = self._wanted_site(hit)
            if not (site := self._sites[hit.time]) or window.until_on(hit.thread) < math.inf:
                del self._fresh[key]
            elif hits[hit.thread] - position >= site.hits_to_outlive:
                number = self._session.recorder.site_of(self._api, hit)
                if address := self._session.recorder.block_of(hit, number):
                    return hit, address, site
        return None

    def _wanted_site(self, hit: Hit) -> Site | None:
        number = self._session.recorder.site_of(self._api, hit)
        site = None if number is None else self._session.profile.sites[number]
        is_unknown = self._speculates and site and site.is_spotless
        return site if is_unknown or site in self._wanted else None
