"""The JSON forms of a process's state, for /status, `check` and the webhook."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from memwatchdog.model.incident import Incident
from memwatchdog.model.layout import Growth
from memwatchdog.model.phrases import headline
from memwatchdog.model.sample import Signal
from memwatchdog.model.status import DaemonStatus, TargetStatus
from memwatchdog.model.verdict import Forecast, Trend

Document = dict[str, Any]


def status_json(status: DaemonStatus) -> Iterator[bytes]:
    """Yield the document in pieces, a process a line, so that it is never in memory as objects."""
    lives = status.leaking_lives
    targets = [asdict(one) | {"leaking_lives": lives.get(one.target, 0)} for one in status.targets]
    yield f'{{"targets": {json.dumps(targets)},\n"processes": ['.encode()
    for index, process in enumerate(status.processes):
        text = json.dumps(process_document(process, status.clock_offset))
        yield f"{',' if index else ''}\n{text}".encode()
    yield b"]}\n"


def process_document(status: TargetStatus, clock_offset: float) -> Document:
    assessment, region = status.assessment, status.growing_region
    memory, worst = assessment.trends.get(Signal.MEMORY), assessment.worst
    soonest = status.soonest
    return {
        "target": status.target,
        "pid": status.pid,
        "name": status.name,
        **dict(status.labels),
        "verdict": assessment.verdict.value,
        "signal": worst.signal.value if worst else None,
        "reason": worst.reason if worst else None,
        "rss_bytes": status.sample.rss_bytes,
        "swap_bytes": status.sample.swap_bytes,
        "memory_bytes": status.sample.memory_bytes,
        "gpu_bytes": status.vitals.gpu_bytes,
        "limit_bytes": status.vitals.limit.capacity if status.vitals.limit else None,
        "samples": status.samples,
        "slope_bytes_per_second": memory.slope if memory else None,
        "growing_region": region.value if region else None,
        "growth": growth_document(status.growth) if region and status.growth else None,
        "forecast": forecast_document(soonest) if soonest else None,
        "near_limit": assessment.near_limit,
        "signals": {
            s.value: trend_document(trend, clock_offset) for s, trend in assessment.trends.items()
        },
        "blamed": [asdict(library) for library in status.blamed],
        "incident": status.incident,
    }


def incident_document(event: str, incident: Incident, folder: str | None) -> Document:
    """`event` is `alert`, `update` or `clear`."""
    trend, growth = incident.trend, incident.growth
    text = incident.outcome or headline(trend, growth, incident.forecast)
    return {
        "event": event,
        "text": f"{incident.target} (pid {incident.pid}): {text}",
        "trigger": incident.trigger.value,
        "target": incident.target,
        "pid": incident.pid,
        "name": incident.name,
        "at": incident.at,
        "cleared_at": incident.cleared_at,
        "ending": asdict(incident.ending) if incident.ending else None,
        "signal": trend.signal.value,
        **trend_document(trend, 0.0),
        "slope_bytes_per_second": trend.slope if trend.signal.in_bytes else None,
        "growing_region": growth.region.value if growth and growth.region else None,
        "growth": growth_document(growth) if growth else None,
        "forecast": forecast_document(incident.forecast) if incident.forecast else None,
        "blamed": [asdict(library) for library in incident.blamed],
        "incident": folder,
    }


def trend_document(trend: Trend, clock_offset: float) -> Document:
    return {
        "verdict": trend.verdict.value,
        "reason": trend.reason,
        "slope_per_second": trend.slope,
        "slope_range": trend.slope_range,
        "onset": None if trend.onset is None else round(trend.onset + clock_offset, 3),
        "grown": trend.growth,
    }


def growth_document(growth: Growth) -> Document:
    return {
        "summary": growth.describe(),
        "seconds": round(growth.seconds, 3),
        "regions": {region.value: grown for region, grown in growth.regions.items()},
        "libraries": dict(list(growth.libraries.items())[:10]),
    }


def forecast_document(forecast: Forecast) -> Document:
    return {
        "signal": forecast.limit.signal.value,
        "limit": forecast.limit.source,
        "capacity": forecast.limit.capacity,
        "seconds": forecast.seconds,
        "earliest_seconds": forecast.earliest_seconds,
        "latest_seconds": forecast.latest_seconds,
    }
