"""Traces a running process's allocations, without stopping it or changing its code.

access    which method works here, and what a hit costs
channels  where each allocator hands out and takes back memory
rig       arms probes on every thread, within a budget that the kernel enforces
tracer    chooses what to arm, and when
trials    whom to put under a watchpoint, in a program too busy to watch every release
ledger    the blocks that were caught, and what became of them
growth    whether live memory grows, measured apart from the tracing
culprits  holds the two against each other
"""

from memwatchdog.evidence.trace.access import Access, available_method

__all__ = ["Access", "available_method"]
