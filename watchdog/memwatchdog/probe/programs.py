"""Names a process as a person would: by its unit, its container, its script or its jar."""

import os
import re
from collections.abc import Sequence

from memwatchdog.probe.languages import is_interpreter

_OPTIONS_WITH_A_VALUE = {
    "-W", "-X", "-r", "--require", "--import", "--loader", "-I", "-d", "-cp", "-classpath",
    "--class-path", "-p", "--module-path", "--add-opens", "--add-exports", "--add-modules",
}  # fmt: skip
_INLINE_CODE = {"-c", "-e", "-E", "--eval", "-"}
_SUBCOMMANDS = {"run", "exec"}
_APPLICATION = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*(\(\))?")
"""What gunicorn, uvicorn and their like are told to serve: `shop.wsgi:app`."""
_ENTRY_POINTS = {"__main__.py", "main.py", "index.js", "index.mjs", "main.js"}
_CONTAINER_ID = re.compile(r"(?<![0-9a-f])([0-9a-f]{12})[0-9a-f]{52}(?![0-9a-f])")


def script_name(arguments: Sequence[str]) -> str | None:
    """Return what an interpreter runs; None for any other program, and for code given inline."""
    if not arguments or not is_interpreter(os.path.basename(arguments[0])):
        return None
    is_python = os.path.basename(arguments[0]).startswith("py")
    rest = iter(arguments[1:])
    for argument in rest:
        if is_python and argument in ("-E", "-I", "-d"):  # To Python these are plain switches.
            continue
        if argument in _INLINE_CODE or (is_python and re.fullmatch(r"-[a-zA-Z]*c", argument)):
            return None
        if argument in _OPTIONS_WITH_A_VALUE:
            next(rest, None)
        elif argument and not argument.startswith(("-", "@")) and argument not in _SUBCOMMANDS:
            folder, name = os.path.split(argument.rstrip("/"))
            if name in _ENTRY_POINTS and (project := os.path.basename(folder).strip(".")):
                name = f"{project}/{name}"
            served = next(filter(_APPLICATION.fullmatch, rest), None) if is_python else None
            return f"{name} {served}" if served else name
    return None


def is_spawned_worker(arguments: Sequence[str]) -> bool:
    """Say whether Python's multiprocessing started it as a fresh interpreter."""
    return any(argument.startswith("from multiprocessing.") for argument in arguments[1:8])


def unit_or_container(cgroup_paths: Sequence[str]) -> str | None:
    """Return "nginx.service" or "container 1a2b3c4d5e6f". A login session is neither."""
    for path in cgroup_paths:
        for part in reversed(path.split("/")):
            if container := _CONTAINER_ID.search(part):
                return f"container {container[1]}"
            if part.endswith(".service") and not part.startswith("user@"):
                return part
            if part.endswith(".scope"):
                break
    return None
