"""The programs that blame is tried on, and the right answer for each."""

import ctypes.util
import os
import random
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from memwatchdog.evidence.trace import available_method
from tests.support.specimens import SOURCES, Specimen, build
from tests.support.tools import MEMWATCHDOG, unavailable, wait_for

HARD = ("-s", "-fomit-frame-pointer", "-fno-builtin-malloc", "-fno-builtin-free")
BUSY = "-a 200000 -e 200"
MAKE_WIDGET = "-l widgets _ZN6vendor7Factory11make_widgetEv"
LOST = ("libvendor.so", "vendor_process_frame")
WIDGETS = ("libwidgets.so", "vendor::Factory::make_widget()")


class Case(NamedTuple):
    arguments: str
    """For server.c, or the library that interpreter.py is to call."""
    library: str | None = None
    """How the culprit's file name starts. None where nobody may be blamed."""
    function: str | None = None
    preload: str | None = None
    may_miss: bool = False


CASES = {
    "lost": Case("vendor_process_frame", *LOST),
    "list": Case("vendor_remember", "libvendor.so", "vendor_remember"),
    "c++": Case(MAKE_WIDGET, *WIDGETS),
    "worker": Case("-t worker -i 40 vendor_process_frame", *LOST),
    "short-threads": Case("-t short -f vendor_process_frame", *LOST),
    "mmap": Case("-m vendor_map", "libvendor.so", "vendor_map"),
    "jemalloc": Case("vendor_process_frame", *LOST, "jemalloc"),
    "libpfm": Case("-l clients encode_event", "libpfm.so", "pfm_get_os_event_encoding"),
    "libyaml": Case("-l clients parse_document", "libyaml-0.so", "yaml_parser_parse"),
    "python-zlib": Case("zlib", "libz.so", "inflateInit2_"),
    "python-sqlite": Case("sqlite", "libsqlite3.so", "sqlite3_prepare_v2"),
    "busy": Case(f"{BUSY} vendor_process_frame", *LOST),
    "busy-300-sites": Case(f"{BUSY} -s 300 vendor_process_frame", *LOST),
    "busy-rare": Case("-a 200000 -e 5000 -s 300 vendor_process_frame", *LOST, may_miss=True),
    "healthy": Case("vendor_balanced"),
    "busy-healthy": Case(f"{BUSY} -s 300 vendor_balanced"),
    "one-time": Case("vendor_load_once"),
    "full-cache": Case("vendor_cache"),
    "fragmentation": Case("vendor_fragment"),
    "slow": Case("-e 1000 vendor_process_frame", *LOST),
    "slow-beside-busier": Case("-a 7000 -e 3500 vendor_process_frame", *LOST),
    "batches": Case("-b -a 3000 -e 300 vendor_process_frame", *LOST),
    "batches-jemalloc": Case("-b -a 600 -e 60 vendor_process_frame", *LOST, "jemalloc"),
    "batches-healthy": Case("-b -a 3000 -e 300 vendor_balanced"),
    "aligned": Case("vendor_align", "libvendor.so", "vendor_align"),
    "realloc": Case("vendor_append", "libvendor.so", "vendor_append"),
    "deepbind": Case("-l plugin -d vendor_remember", "libplugin.so", "vendor_remember", "jemalloc"),
    "tcmalloc": Case("vendor_process_frame", *LOST, "tcmalloc_minimal"),
    "mimalloc": Case("vendor_process_frame", *LOST, "mimalloc"),
    "c++-jemalloc": Case(MAKE_WIDGET, *WIDGETS, "jemalloc"),
    "c++-tcmalloc": Case(MAKE_WIDGET, *WIDGETS, "tcmalloc_minimal"),
    "c++-mimalloc": Case(MAKE_WIDGET, *WIDGETS, "mimalloc"),
    "busy-error-path": Case("-a 100000 -e 1 vendor_try_frame", "libvendor.so", "vendor_try_frame"),
    "busy-spread": Case(f"{BUSY} -s 300 vendor_dispatch", "libvendor.so", "vendor_dispatch"),
    "busy-jemalloc": Case(f"{BUSY} -s 300 vendor_process_frame", *LOST, "jemalloc"),
    "busy-short-threads": Case("-a 200000 -e 1000 -t short vendor_process_frame", *LOST),
    "cache-jemalloc": Case("vendor_cache", preload="jemalloc"),
}


def needs(method):
    if (access := available_method(best=method)).method is not method:
        unavailable(f"this kernel does not allow {method.value}: {access.better}")


def library(source, name, *flags):
    return build(f"blame/{source}", *HARD, "-shared", "-fPIC", *flags, name=f"lib{name}.so")


PLUGINS = {
    "widgets": lambda: library("widgets.cpp", "widgets"),
    "clients": lambda: library("clients.c", "clients", "-lpfm", "-lyaml"),
    "plugin": lambda: library("vendor.c", "plugin", "-Wl,-soname,libplugin.so"),
}


def server(decoy="decoy.c"):
    """It finds its libraries beside it or, failing that, where they were built."""
    linked = [
        library(source, name, f"-Wl,-soname,lib{name}.so")
        for source, name in (("vendor.c", "vendor"), (decoy, "decoy"))
    ]
    search = ":".join(["$ORIGIN", *(str(path.parent) for path in linked)])
    program = build("blame/server.c", *HARD, "-rdynamic", *linked, "-ldl", f"-Wl,-rpath,{search}")
    return program, *linked


def heap_program(*flags):
    return build("blame/heap.c", *HARD, *flags)


@cache
def system_library(name):
    return ctypes.util.find_library(name) or unavailable(f"lib{name} is missing")


def start_case(name, start=Specimen):
    case = CASES[name]
    words = case.arguments.split()
    program, _, decoy = server("decoy.cpp" if "widgets" in words else "decoy.c")
    if name.startswith("python"):
        return start(sys.executable, SOURCES / "blame/interpreter.py", *words, decoy)
    preload = {"LD_PRELOAD": system_library(case.preload)} if case.preload else {}
    arguments = [PLUGINS[word]() if word in PLUGINS else word for word in words]
    return start(program, *arguments, env=os.environ | preload)


class Meter(NamedTuple):
    cpu_seconds: float
    longest_stall_seconds: float
    ticks: float


def read_meter(specimen):
    return Meter(*map(float, specimen.ask().split()))


def perf_events(pid):
    links = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            links.append(os.readlink(descriptor))
    return links.count("anon_inode:[perf_event]")


@contextmanager
def tracing(specimen, *options):
    """Yield a blame that has started to trace, and kill it afterwards."""
    command = [MEMWATCHDOG, "blame", str(specimen.pid), "--json", *options]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as tracer:

        def has_probes():
            assert tracer.poll() is None, tracer.communicate()
            return perf_events(tracer.pid) > 5 or tracer.children()

        try:
            wait_for(has_probes)
            yield tracer
        finally:
            with suppress(psutil.NoSuchProcess):
                tracer.kill()


def freeze_while_armed(tracer):
    """Stop the tracer, and the process that holds its events, as a cgroup freezer would."""
    for _ in range(2000):
        family = [tracer, *tracer.children()]
        with suppress(psutil.NoSuchProcess, FileNotFoundError):
            for member in family:
                member.suspend()
            wait_for(lambda: tracer.status() == psutil.STATUS_STOPPED)
            rings = Path(f"/proc/{tracer.pid}/maps").read_text().count("[perf_event]")
            if sum(perf_events(member.pid) for member in family) > 2 * rings + 2:
                return
        thaw(tracer)
        time.sleep(random.uniform(0, 0.02))
    raise AssertionError("no probe was ever armed")


def thaw(tracer):
    for member in (*tracer.children(), tracer):
        with suppress(psutil.NoSuchProcess):
            member.resume()


def check_unharmed(specimen):
    """It goes on working, and all its breakpoint slots come free."""
    ticks = read_meter(specimen).ticks
    wait_for(lambda: read_meter(specimen).ticks > ticks + 40, what="the specimen to go on")
    wait_for(lambda: available_method(specimen.pid).slots == available_method().slots)


def grade(name, document):
    """Return "right", "missed", or "wrong" where a name was given that should not have been."""
    case, culprits = CASES[name], document["culprits"]
    if not culprits:
        allowed = ["none", "fragmentation"] * (not case.library) + ["inconclusive"] * case.may_miss
        return "right" if document["finding"] in allowed else "missed"
    if not case.library or not all(one["library"].startswith(case.library) for one in culprits):
        return "wrong"
    return "right" if culprits[0]["function"] == case.function else "wrong"
