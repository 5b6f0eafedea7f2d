"""Traces a running process's allocations, without stopping it or changing its code.

Acquisition, in this folder, records events. Inference, in `inference/`, is pure over them.

access    which method works here, and what a hit costs
apis      where each allocator hands out and takes back memory
probes    arms probes on threads, with `rings` for their samples and `deadman` for the uncapped
budget    what the process may be made to pay, across all its `threads`
recorder  turns hits into `events`, and `meter` adds readings of memory
session   ties those together, and waits
rotation  which of the allocators' many places to probe next
tracer    the plan of a run: scout, then trace without a break or in `bursts`
"""

from memwatchdog.evidence.trace.access import Access, available_method

__all__ = ["Access", "available_method"]
