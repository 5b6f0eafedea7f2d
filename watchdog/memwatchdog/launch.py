"""Makes sure that merely starting a capture cannot kill its target.

Loading our libraries takes more memory than a container near its limit may have left, so this
imports nothing until it has acted.
"""

import sys

_LOADING_BYTES = 24 * 2**20
"""What the libraries of a capture take, before it can estimate the rest of its needs."""


def prepare_capture() -> None:
    """Ask the kernel to kill us first if memory runs out, and exit if there is too little."""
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
