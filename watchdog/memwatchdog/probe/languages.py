"""The language runtimes that we know by name, and each one's own way to look into its heap."""

import re
from functools import lru_cache
from typing import NamedTuple

_SO = r"[-\d.]*\.so[\d.]*"


class KnownRuntime(NamedTuple):
    name: str
    command: str | None
    """The names of its interpreter, which is given a script. A version may follow."""
    files: str | None = None
    """Other files that hold the runtime's own code."""
    advice: str | None = None
    """What goes further than we can. It may name `{pid}`. None where blame has its own."""


KNOWN_RUNTIMES = (
    KnownRuntime(
        "python",
        "python",
        r"libpython[\d.]+[tdm]*\.so[\d.]*",
        "Start it with `python -X tracemalloc`, and compare two "
        "results of `tracemalloc.take_snapshot()`",
    ),
    KnownRuntime("java", "java", r"lib(jvm|jli)\.so"),
    KnownRuntime("node", "node|nodejs", f"libnode{_SO}"),
    KnownRuntime(
        "dotnet",
        "dotnet",
        r"lib(coreclr|clrjit|clrgc\w*|System\.Native)\.so",
        "Run `dotnet-gcdump report -p {pid}` twice, some minutes apart, and compare the types. "
        "Each run pauses it for a full collection",
    ),
    KnownRuntime(
        "mono",
        "mono",
        f"mono-sgen|libmono(sgen|boehm)?{_SO}",
        "Start it with `mono --profile=log:heapshot`, and read the result with `mprof-report`",
    ),
    KnownRuntime(
        "ruby",
        "ruby",
        f"libruby{_SO}",
        "Have it run `require 'objspace'; ObjectSpace.trace_object_allocations_start`, and later "
        "`ObjectSpace.dump_all(output: :file)`, which lists each live object with its line",
    ),
    KnownRuntime(
        "php",
        "php",
        rf"php-(fpm|cgi)[\d.]*|libphp{_SO}",
        "Start it with the memprof extension and `MEMPROF_PROFILE=dump_on_limit`, which writes "
        "the functions that keep memory when `memory_limit` is reached",
    ),
    KnownRuntime(
        "perl",
        "perl",
        f"libperl{_SO}",
        "Start it with `perl -MDevel::MAT::Dumper=-dump_at_SIGQUIT`, send it SIGQUIT, and run "
        "`largest` in `pmat`",
    ),
    KnownRuntime(
        "erlang",
        None,
        r"beam(\.\w+)*",
        "In a remote shell (`erl -remsh NODE`), run `erlang:memory().` for the kind that grows, "
        "and then `i().` or `ets:i().` for the process or table",
    ),
    KnownRuntime(
        "pypy",
        "pypy",
        r"libpypy[\d.]*-c\.so",
        "Have it call `gc.dump_rpy_heap('heap.dump')`, which records "
        "every object with its type and referents",
    ),
    KnownRuntime(
        "deno",
        "deno",
        None,
        "Start it with `deno run --inspect`, and record an allocation sampling profile in the "
        "Memory tab of chrome://inspect",
    ),
    KnownRuntime(
        "bun",
        "bun",
        None,
        "Have it log `require('bun:jsc').heapStats().objectTypeCounts` now and then, and compare "
        "the counts",
    ),
    KnownRuntime(
        "r",
        "Rscript",
        r"libR\.so",
        "Have it call `Rprofmem('allocations.out')`, which logs each large allocation's callers",
    ),
    KnownRuntime(
        "julia",
        None,
        f"libjulia(-internal|-codegen)?{_SO}",
        "Have it run `using Profile; Profile.take_heap_snapshot()`, and open the file in "
        "Chrome's Memory tab",
    ),
    KnownRuntime(
        "lua",
        "lua|luajit",
        f"liblua(jit)?{_SO}",
        "Have it log `collectgarbage(); print(collectgarbage('count'))` around each kind of "
        "request, and look at the tables that the rising one writes to",
    ),
    KnownRuntime(
        "tcl",
        "tclsh",
        f"libtcl{_SO}",
        "Have it log `info globals`, `array size NAME` and `after info` now and then, and compare",
    ),
    KnownRuntime(
        "shell",
        "(ba|da|z|a|k)?sh",
        None,
        "Have it log `set | wc -c` now and then, and look in `set` for the variable that grows",
    ),
)
_VERSION = r"[\d.]*[tdm]?"


@lru_cache(maxsize=1024)
def is_interpreter(name: str) -> bool:
    return any(_is_command(runtime, name) for runtime in KNOWN_RUNTIMES)


@lru_cache(maxsize=1024)
def runtime_of(file: str) -> KnownRuntime | None:
    """Return the runtime whose own code is in the program or library with this file name."""
    for runtime in KNOWN_RUNTIMES:
        if _is_command(runtime, file) or (runtime.files and re.fullmatch(runtime.files, file)):
            return runtime
    return None


def _is_command(runtime: KnownRuntime, name: str) -> bool:
    return bool(runtime.command and re.fullmatch(f"({runtime.command}){_VERSION}", name))
