"""Runs the benchmarks of docs/performance.md, each in a process of its own."""

import subprocess
import sys

NAMES = ("startup", "smaps", "scaling", "triage_cost", "isolation", "cost", "month", "page")
NAMES += ("census", "dump_pause", "full_cgroups", "bit_flips", "blame", "blame_pools")
NAMES += ("runtimes", "attach_kills", "python", "python_census", "release_gate")

if __name__ == "__main__":
    missed = []
    for name in sys.argv[1:] or NAMES:
        print(f"\n{name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
            missed.append(name)
    sys.exit(f"\nMissed a target, or failed: {', '.join(missed)}" if missed else 0)
