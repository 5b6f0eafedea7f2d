from pathlib import Path

import click

from memwatchdog.cli.common import config_option, duration, json_option, size


class _SplitAtDashes(click.Command):
    """Click drops the `--`, which is all that tells `watch python` from `watch -- python`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["argv"] = args[cut + 1 :]
        return rest


@click.command(cls=_SplitAtDashes)
@click.argument("process", required=False, metavar="(PROCESS | -- COMMAND...)")
@click.option("--interval", type=duration, metavar="D", help="Time between samples.  [1s]")
@click.option("--min-duration", type=duration, metavar="D", help="Growth this long leaks.  [1m]")
@click.option("--duration", "duration_s", type=duration, metavar="D", help="Stop after this long.")
@click.option("--limit", type=size, metavar="SIZE", help="Forecast against this limit too.")
@config_option
@json_option
def command(
    process: str | None,
    argv: list[str],
    interval: float | None,
    min_duration: float | None,
    duration_s: float | None,
    limit: int | None,
    config_file: Path | None,
    as_json: bool,
) -> None:
    """Live view of a process and its children: chart, verdict, forecast, what grows.

    Off a terminal it prints plain lines. Ctrl-C ends it with a summary; a command that it
    started ends too.

    \b
    Example:
      memwatchdog watch trtserver
      memwatchdog watch -- python serve.py
    """
    if bool(argv) == bool(process):
        raise click.UsageError("Give either a pid or a name, or a command after --.")
    from memwatchdog.cli.live_view import rules_for_watch, watch

    rules = rules_for_watch(config_file, interval, min_duration)
    watch(process or argv, rules, duration_s, limit, as_json=as_json)
