"""What becomes of a process when the blame that traces it is frozen or killed."""

import argparse
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.blame import (
    check_unharmed,
    freeze_while_armed,
    read_meter,
    start_case,
    thaw,
    tracing,
)

FROZEN_S = 2
FROZEN = ("busy", "busy-short-threads", "pool-200-busy")
KILLED = (
    ("lost", "breakpoints"),
    ("busy", "breakpoints"),
    ("short-threads", "breakpoints"),
    ("c++-jemalloc", "breakpoints"),
    ("lost", "uprobes"),
) * 2


def core_share_and_stall(specimen, seconds):
    before = read_meter(specimen)
    time.sleep(seconds)
    after = read_meter(specimen)
    stall = max(before.longest_stall_seconds, after.longest_stall_seconds)
    return (after.cpu_seconds - before.cpu_seconds) / seconds, stall


def freeze(name, times):
    costs, stalls = [], []
    with start_case(name) as specimen:
        time.sleep(FROZEN_S)
        usual, _ = core_share_and_stall(specimen, FROZEN_S)
        with tracing(specimen, "--duration", "1h") as tracer:
            for _ in range(times):
                time.sleep(random.uniform(0.2, 1))
                freeze_while_armed(tracer)
                share, stall = core_share_and_stall(specimen, FROZEN_S)
                thaw(tracer)
                costs.append(share - usual)
                stalls.append(stall)
        check_unharmed(specimen)
    print(
        f"{name}, tracer frozen {times} times: at worst {max(costs):.1%} of a core (target: 5%); "
        f"{sum(stall > 0.05 for stall in stalls)} stalls over 50 ms (target: 1 in 20), "
        f"the worst {max(stalls) * 1000:.0f} ms",
        flush=True,
    )
    return max(costs) <= 0.05 and sum(stall > 0.05 for stall in stalls) <= times // 20


def kill(name, method, times):
    """Any harm ends the benchmark with an error."""
    with start_case(name) as specimen:
        for _ in range(times):
            with tracing(specimen, "--method", method):
                time.sleep(random.uniform(0, 4))
            check_unharmed(specimen)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--freezes", type=int, default=20)
    parser.add_argument("--kills", type=int, default=100)
    options = parser.parse_args()
    met = [freeze(name, options.freezes) for name in FROZEN if options.freezes]
    with ThreadPoolExecutor(len(KILLED)) as pool:
        kills = sum(pool.map(lambda case: kill(*case, options.kills // len(KILLED)), KILLED))
    print(f"Tracer killed {kills} times: the process was unharmed every time (target: always)")
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
