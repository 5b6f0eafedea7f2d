"""The leaking programs in other languages, and the lines in them that must be named."""

import re
import subprocess

from memwatchdog.evidence.debuginfo.files import DebugFile
from tests.support.specimens import SOURCES, build
from tests.support.tools import need

PROGRAMS = SOURCES / "runtimes"


def marked(source, word):
    """Return the number of the line that ends in the comment `word`."""
    lines = (PROGRAMS / source).read_text().splitlines()
    (number,) = (at for at, line in enumerate(lines, 1) if re.search(f"(//|#) {word}$", line))
    return number


def run(program, *arguments, **options):
    command = [need(program), *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def store_library(*flags):
    flags = ("-g", "-shared", "-fPIC", "-Wl,-soname,libstore.so", *flags)
    return build("runtimes/store.cpp", *flags, name="libstore.so")


def build_id_of(path):
    return DebugFile(str(path)).build_id


def return_addresses(path):
    """Return the address after each call in a file, with the name of what is called."""
    listing = run("objdump", "--disassemble", "--no-show-raw-insn", path)
    calls = re.findall(r"\t(?:call|bl)\s+\w+ <(.*)>\n(?= +(\w+):)", listing)
    return {int(address, 16): callee for callee, address in calls}
