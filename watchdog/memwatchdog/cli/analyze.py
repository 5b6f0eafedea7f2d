"""`memwatchdog analyze`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from memwatchdog.cli.common import (
    config_option,
    duration,
    json_option,
    print_json,
    read_lines,
    size,
)
from memwatchdog.model.errors import CannotDo
from memwatchdog.model.rules import DetectRules
from memwatchdog.model.sample import Signal
from memwatchdog.model.text import printable
from memwatchdog.model.units import SIZE_UNITS, format_duration
from memwatchdog.model.verdict import Limit

if TYPE_CHECKING:
    from memwatchdog.analysis.replay import Replayed


def _unit(text: str) -> int:
    name = {"bytes": "b", "byte": "b"}.get(text.lower(), text.lower())
    if name not in SIZE_UNITS:
        raise ValueError(f"{text!r} is not a unit; write B, KiB, MiB, GiB, kB, MB or GB")
    return SIZE_UNITS[name]


@click.command("analyze")
@click.argument("file", type=click.Path(path_type=Path, allow_dash=True))
@config_option
@click.option("--min-duration", type=duration, metavar="D", help="How long growth must last.")
@click.option("--min-growth", type=size, metavar="SIZE", help="How much it must add up to.")
@click.option("--limit", type=size, metavar="SIZE", help="Forecast when memory reaches this.")
@click.option(
    "--column", "columns", multiple=True, metavar="NAME", help="The memory column; may repeat."
)
@click.option("--time-column", metavar="NAME", help="The time column.")
@click.option(
    "--unit", "unit_bytes", type=_unit, metavar="UNIT", help="The unit of bare numbers, like KiB."
)
@click.option(
    "--date-order",
    type=click.Choice(["dmy", "mdy", "ymd"]),
    help="How to read a date like 01/02/2024.",
)
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.")
@json_option
def command(
    file: Path,
    config_file: Path | None,
    min_duration: float | None,
    min_growth: int | None,
    limit: int | None,
    as_json: bool,
    **hints: Any,
) -> None:
    """Replay a recorded series through the daemon's detector.

    FILE is a CSV file with a time and a memory column, Grafana's export, the JSON of a Prometheus
    range query, or the output of pidstat -r, psrecord or mprof. With - it is standard input.

    Exits 1 if an alert was raised, and 3 if the series is too short for a verdict.

    \b
    Example:
      pidstat -r -p 4242 5 720 > soak.txt
      memwatchdog analyze soak.txt --limit 2GiB
    """
    from memwatchdog.analysis.replay import replay
    from memwatchdog.config import load_settings
    from memwatchdog.report import replays
    from memwatchdog.store.series import read
    from memwatchdog.store.series.source import Hints, Source

    rules = load_settings(config_file).detect_rules
    if min_duration:
        rules = replace(rules, min_duration_s=min_duration)
    if min_growth is not None:
        rules = replace(rules, min_growth_bytes=min_growth)
    source = Source("standard input" if str(file) == "-" else file.name, Hints(**hints))
    lines = read_lines(file, max_bytes=read.MAX_BYTES, max_line=read.MAX_LINE)
    limits = [Limit(Signal.MEMORY, "configured limit", limit)] if limit else []
    results = replay(read.read_series(lines, source), rules, limits)

    for note in source.notes:
        click.echo(printable(note), err=True)
    if as_json:
        print_json(replays.document(results, rules, source.notes))
    else:
        replays.show(results)
    if any(result.alerts for result in results):
        sys.exit(1)
    if not any(result.judged for result in results):
        raise _too_little(results, rules)


def _too_little(results: "list[Replayed]", rules: DetectRules) -> CannotDo:
    longest = max(results, key=lambda result: result.end - result.start)
    span = longest.end - longest.start
    remedy = "Record for longer, and without long gaps"
    if longest.samples >= 25 and 2.5 <= span < rules.min_duration_s:
        shorter = format_duration(span * 0.3).replace(" ", "")
        remedy = f"Record for longer, or look for quicker leaks with --min-duration {shorter}"
    return CannotDo(
        f"Too little data for a verdict: {longest.samples:,} samples over {format_duration(span)}, "
        f"where growth must last {format_duration(rules.min_duration_s)}",
        remedy,
    )
