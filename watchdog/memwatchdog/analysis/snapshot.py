"""A monitor's state as bytes: a version, then a compressed line of JSON and the raw buckets."""

import io
import json
import zlib
from dataclasses import fields
from typing import Any, NamedTuple

from memwatchdog.analysis.forecast import Climb
from memwatchdog.analysis.leak import Bound, Leak
from memwatchdog.analysis.track import Track
from memwatchdog.model.rules import DetectRules
from memwatchdog.model.sample import Signal
from memwatchdog.model.units import MIB
from memwatchdog.model.verdict import Forecast, Limit, Trend, Verdict

_VERSION = b"mwd1"
_TRACK_NUMBERS = ("opened", "closes_at", "low", "high", "rung", "last", "fell")


class State(NamedTuple):
    rules: DetectRules
    time: float
    swap: int
    limits: list[Limit]
    tracks: dict[Signal, Track]


def dump(state: State) -> bytes:
    tracks = [_describe(track) for track in state.tracks.values()]
    head = json.dumps([*state[:-1], tracks], default=_values, separators=(",", ":"))
    floors = [track.judge.floors for track in state.tracks.values()]
    rows = [row.tobytes() for each in floors for row in (each.times, each.lows, each.highs)]
    return _VERSION + zlib.compress(b"".join([head.encode(), b"\n", *rows]), 1)


def load(data: bytes) -> State:
    if not data.startswith(_VERSION):
        raise ValueError("the snapshot is of another version")
    try:
        inflater = zlib.decompressobj()
        body = io.BytesIO(inflater.decompress(data[len(_VERSION) :], MIB))
        if not inflater.eof:
            raise ValueError("it is cut short")
        settings, time, swap, ceilings, described = json.loads(body.readline())
        rules, limits = DetectRules(*settings), [_limit(*each) for each in ceilings]
        tracks = {
            track.judge.signal: track for track in (_track(rules, e, body) for e in described)
        }
        for limit in limits:
            if limit.signal in tracks:
                tracks[limit.signal].limit = limit
        return State(rules, float(time), int(swap), limits, tracks)
    except (
        zlib.error,
        ValueError,
        TypeError,
        LookupError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise ValueError(f"the snapshot is damaged: {error}") from None


def _values(instance: Any) -> list[object]:
    return [getattr(instance, field.name) for field in fields(instance)]


def _describe(track: Track) -> dict[str, object]:
    judge = track.judge
    return {
        "numbers": [getattr(track, name) for name in _TRACK_NUMBERS],
        "judge": [judge.origin, judge.rounds, judge.moved_at],
        "floors": [judge.floors.grain, judge.floors.stride, judge.floors.trough_at],
        "buckets": len(judge.floors.times),
        "trend": judge.trend,
        "shown": None if track.trend is judge.trend else track.trend,
        "leak": judge.leak,
        "bound": judge.bound,
        "climb": track.climb,
        "forecast": track.forecast,
        "near_until": track.near_until,
    }


def _track(rules: DetectRules, saved: dict[str, Any], body: io.BytesIO) -> Track:
    trend = _trend(*saved["trend"])
    track = Track(trend.signal, rules, 0.0, 0.0)
    judge, floors = track.judge, track.judge.floors
    for name, number in zip(_TRACK_NUMBERS, saved["numbers"], strict=True):
        setattr(track, name, float(number))
    judge.origin, judge.rounds, judge.moved_at = saved["judge"]
    floors.grain, floors.stride, floors.trough_at = saved["floors"]
    for row in (floors.times, floors.lows, floors.highs):
        row.frombytes(body.read(row.itemsize * saved["buckets"]))
        if len(row) != saved["buckets"]:
            raise ValueError("buckets are missing")
    judge.trend = trend
    judge.leak = Leak(*saved["leak"]) if saved["leak"] else None
    judge.bound = Bound(*saved["bound"]) if saved["bound"] else None
    track.trend = _trend(*saved["shown"]) if saved["shown"] else trend
    track.climb = Climb(*saved["climb"]) if saved["climb"] else None
    if saved["forecast"]:
        limit, *seconds = saved["forecast"]
        track.forecast = Forecast(_limit(*limit), *seconds)
    track.near_until = saved["near_until"]
    return track


def _limit(signal: str, *rest: Any) -> Limit:
    return Limit(Signal(signal), *rest)


def _trend(signal: str, verdict: str, reason: str, slope: Any, spread: Any, *rest: Any) -> Trend:
    return Trend(Signal(signal), Verdict(verdict), reason, slope, spread and tuple(spread), *rest)
