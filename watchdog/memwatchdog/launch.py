"""What a process of ours does before it loads its libraries, and so imports none of them."""

import atexit
import gc
import os
import sys

_YOUNG_OBJECTS = 10_000
"""New objects between two collections. At Python's 700, a fifth of a start is spent on them."""
_LOADING_BYTES = 24 * 2**20
"""What the libraries of a capture take, before it can estimate the rest of its needs."""


def spare_the_collector() -> None:
    """Loading makes many objects and little garbage, and at exit none is worth looking for."""
    gc.set_threshold(_YOUNG_OBJECTS)
    atexit.register(gc.freeze)


def prepare_capture() -> None:
    """Make sure that merely loading our libraries cannot kill a target that is near its limit.

    Ask the kernel to kill us first if memory runs out, and exit if there is too little.
    """
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Or numpy starts a spinning thread for each core.
    try:
        with open("/proc/self/oom_score_adj", "wb", 0) as score:
            score.write(b"1000")
    except OSError:
        pass
    from pathlib import Path

    from memwatchdog.probe.headroom import Footprint, MemoryLimits

    if tight := MemoryLimits(Path("/proc")).too_tight_for(Footprint(_LOADING_BYTES)):
        print(
            f"memwatchdog: There is too little memory to start a capture: {tight}. Run it from "
            "outside that limit (on the host, or in another container), or raise the limit.",
            file=sys.stderr,
        )
        sys.exit(3)
