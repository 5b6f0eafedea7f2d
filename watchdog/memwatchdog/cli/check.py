import sys
from pathlib import Path
from typing import BinaryIO

import click

from memwatchdog.cli.common import config_option, duration, json_option


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("argv", nargs=-1, metavar="(--pid N | -- COMMAND...)")
@click.option("--pid", type=click.IntRange(1), metavar="N", help="A process that already runs.")
@click.option(
    "--duration",
    "duration_s",
    type=duration,
    metavar="D",
    help="Stop after this long.  [until the command ends; 1m with --pid]",
)
@click.option(
    "--junit", type=click.File("wb", lazy=False), metavar="FILE", help="Also write JUnit XML."
)
@config_option
@json_option
def command(
    argv: tuple[str, ...],
    pid: int | None,
    duration_s: float | None,
    junit: BinaryIO | None,
    config_file: Path | None,
    as_json: bool,
) -> None:
    """Soak-test gate: watch a command or a process, with its children, and fail on a leak.

    Detection scales to the run's length. Exit status 0 is a pass and 1 a leak; 3 means that the
    run was too short or the command failed. What it started, it ends.

    \b
    Example:
      memwatchdog check --duration 10m --junit soak.xml -- ./server --replay day.log
    """
    if bool(argv) == bool(pid):
        raise click.UsageError("Give either --pid N, or a command after --.")
    from memwatchdog.cli.soak_test import check
    from memwatchdog.config import load_settings

    outcome = check(argv, pid, load_settings(config_file), duration_s, junit, as_json=as_json)
    sys.exit(outcome.exit_status)
