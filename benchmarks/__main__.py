"""Runs the benchmarks of docs/performance.md, each in a process of its own."""

import subprocess
import sys

NAMES = ("startup", "smaps", "scaling", "triage_cost", "isolation", "cost", "month")
NAMES += ("census", "dump_pause", "full_cgroups", "blame", "blame_pools")
NAMES += ("runtimes", "attach_kills")

if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        print(f"\n{name}", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
