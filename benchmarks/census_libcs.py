"""The census beside mallinfo, on other versions of glibc.

Give folders into which a glibc package has been unpacked, as by `dpkg-deb -x libc6_*.deb FOLDER`.
"""

import os
import re
import sys
import tempfile
from pathlib import Path

from memwatchdog.model.units import MIB
from tests.support.specimens import Specimen, build
from tests.support.tools import memwatchdog_json

HEAP = ("mixed 100000", "large 60", "list 5000", "lose 5000")
LOST_BYTES = 60 * MIB + 5000 * 208
HUGETLB_SINCE = (2, 35)


def program_for(libc):
    loader = next(libc.parent.glob("ld-linux-*"))
    libraries = ("-nodefaultlibs", libc, libc.with_name("libpthread.so.0"), loader)
    linking = f"-Wl,--dynamic-linker={loader},--disable-new-dtags,-rpath={libc.parent}"
    return build("blame/heap.c", "-w", "-DBEFORE_GLIBC_2_33", *libraries, linking)


def is_right(program, tunables, name):
    environment = os.environ | {"GLIBC_TUNABLES": tunables}
    with Specimen(program, env=environment) as specimen, tempfile.TemporaryDirectory() as folder:
        in_use, free = map(int, [specimen.ask(command) for command in HEAP][-1].split())
        census = memwatchdog_json("dump", specimen.pid, "--method", "heap", "--output", folder)
    shares = census["in_use_bytes"] / in_use, census["free_bytes"] / free
    lost = census["unreachable_bytes"] / LOST_BYTES
    right = all(abs(share - 1) < 0.001 for share in shares) and 0.4 < lost < 1.05
    right &= not census["notes"]
    print(
        f"{name} {tunables}: {shares[0]:.2%} of the bytes in use and {shares[1]:.2%} of the free "
        f"(target: within 0.1%); {lost:.0%} of the lost (target: 40%)",
        *census["notes"],
        "" if right else "MISSED",
    )
    return right


def main():
    if not sys.argv[1:]:
        return __doc__
    results = []
    for folder in sys.argv[1:]:
        libc = next(Path(folder).absolute().rglob("libc.so.6"))
        version = re.search(rb"release version (\d+\.\d+)", libc.read_bytes())[1].decode()
        has_hugetlb = tuple(map(int, version.split("."))) >= HUGETLB_SINCE
        for tunables in ("", "glibc.malloc.hugetlb=2")[: 1 + has_hugetlb]:
            results.append(is_right(program_for(libc), tunables, f"glibc {version}"))
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
