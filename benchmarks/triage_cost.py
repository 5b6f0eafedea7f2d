"""Whether triage's cost is linear: the CPU time for ten times the log, over the time for one."""

import sys
import time
from contextlib import suppress

from memwatchdog.launch import spare_the_collector
from memwatchdog.model.errors import BadInput
from memwatchdog.model.units import MIB
from memwatchdog.triage.read import read_reports
from memwatchdog.triage.records import Tool
from memwatchdog.triage.suppressions import suppressions
from memwatchdog.triage.tally import LeakTotals

SIZE, MAX_RATIO = MIB // 4, 12
LSAN = "Direct leak of 8 byte(s) in 1 object(s) allocated from:\n #0 0x1 in malloc (/a.so+0x1)\n"
VALGRIND = "==1== 8 bytes in 1 blocks are definitely lost\n==1== at 0x1: malloc (a.c:1)\n"
XML = "<kind>Leak_DefinitelyLost</kind><stack><frame><ip>0x1</ip></frame>\n"
STACK = "".join(f" #{d} 0x{d}N in f{d}(int) (/lib/libN.so+0x{d}N)\n" for d in range(1, 12))
CASES = {
    "LeakSanitizer": ("", LSAN + STACK),
    "LeakSanitizer on one line": ("", (LSAN + STACK).replace("\n", " ")),
    "Valgrind": ("", VALGRIND + "==1== by 0xN: fN (in /lib/libfoo.so)\n" * 11),
    "Valgrind XML": ("", XML + "<frame>\n<ip>0xN</ip>\n<fn>fN</fn>\n</frame>\n" * 11),
    "one endless stack": (LSAN, " #1 0xN in f a.c:N\n"),
    "endless digits": (VALGRIND, "1,"),
    "a frame of open brackets": (VALGRIND + "==1== by 0x2: ", "(in <"),
    "a frame of folders": (LSAN + " #1 0x2 in f ", "include/glibc-a:N) /"),
    "unclosed tags": (XML, "<fn><a b"),
}


def seconds(head, piece, size, first):
    count = size // len(piece.replace("N", str(first)))
    log = head + "".join(piece.replace("N", str(n)) for n in range(first, first + count))
    began = time.process_time()
    with suppress(BadInput):
        sites = LeakTotals(read_reports(log.split("\n"), "log")).sites
        suppressions(sites, Tool.VALGRIND, lambda site: site.frames[-1].address & 1)
    return time.process_time() - began


def main():
    spare_the_collector()  # As the command does.
    worst = 0
    for name, (head, piece) in CASES.items():
        # The sizes take turns, each with its own numbers, so that no cache remembers the last.
        times = [seconds(head, piece, SIZE * 10 ** (n % 2), n * 10**6) for n in range(1, 7)]
        large, small = min(times[::2]), min(times[1::2])
        worst = max(worst, large / small)
        print(f"{name}: {10 * SIZE / MIB / large:.1f} MiB/s, ratio {large / small:.1f}")
    print(f"Worst ratio {worst:.1f} (target: at most {MAX_RATIO})")
    sys.exit(worst > MAX_RATIO)


if __name__ == "__main__":
    main()
