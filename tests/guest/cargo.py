"""What a guest is given: a bundle of the built wheel, and specimens for its processor."""

import shutil

from tests.guest.images import run
from tests.support.blame import HARD
from tests.support.installer import INSTALL, wheel
from tests.support.specimens import SOURCES
from tests.support.tools import need

MARKER = "planted-on-the-heap-7391"
WITH_MARKER = f"LD_PRELOAD=/opt/specimens/libmarker.so MARKER={MARKER[::-1]}"


def pack(share, architecture, python):
    bundle = ("--arch", architecture, "--python", python, "--output", share / "bundle.tar.gz")
    run(INSTALL, "bundle", "--wheel", wheel(), *bundle)
    (folder := share / "specimens").mkdir()

    def build(source, name, *flags):
        compiler = need(f"{architecture}-linux-gnu-gcc")
        run(compiler, "-O2", "-pthread", SOURCES / source, "-o", folder / name, *flags)

    for source in ("blame/vendor.c", "blame/decoy.c", "guest/marker.c"):
        build(source, f"lib{(SOURCES / source).stem}.so", *HARD, "-shared", "-fPIC")
    linked = (f"-L{folder}", "-lvendor", "-ldecoy", "-ldl", "-Wl,-rpath,$ORIGIN")
    build("blame/server.c", "server", *HARD, "-rdynamic", *linked)
    build("gpu/driver.c", "libcuda.so", *HARD, "-shared", "-fPIC")
    cuda = (*HARD, "-shared", "-fPIC", f"-L{folder}", "-Wl,-rpath,$ORIGIN", "-lcuda")
    build("gpu/runtime.c", "libcudart.so", *cuda)
    build("gpu/engine.c", "libengine.so", *cuda, "-lcudart")
    build("leaks/leaker.c", "leaker", "-ldl")
    build("guest/unread.c", "unread")
    build("leaks/nvml.c", "libnvidia-ml.so.1", "-shared", "-fPIC")
    for script in ("pool.sh", "hoarder.py"):
        shutil.copy(SOURCES / "guest" / script, folder)


def unpack(guest):
    """Return the bundle's installer. /opt/specimens/input never closes, so specimens stay."""
    return guest.run("""
        mkdir -p /opt && cp -r /share/specimens /opt && chmod -R a+rX /opt/specimens
        mkfifo -m 666 /opt/specimens/input
        tar -xzf /share/bundle.tar.gz -C /tmp
        echo /tmp/memwatchdog-*/deploy/install.sh
    """)


def holds_marker(guest, core):
    """Whether a core, compressed or not, has the process's heap in it."""
    script = (
        "import sys, zstandard; name = sys.argv[1]\n"
        'core = (zstandard.open if name.endswith(".zst") else open)(name, "rb")\n'
        f'print(b"{MARKER}" in core.read())'
    )
    return guest.run(f"/opt/memwatchdog/current/bin/python -c '{script}' {core}") == "True"
