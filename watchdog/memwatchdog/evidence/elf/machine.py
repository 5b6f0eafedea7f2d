"""What tracing needs to know of a processor."""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from memwatchdog.evidence.memory import Memory


class Flow(Enum):
    ONWARD = auto()
    RETURN = auto()
    JUMP = auto()
    JUMP_THROUGH = auto()
    """To the address that is stored at the target."""


class Instruction(NamedTuple):
    address: int
    flow: Flow = Flow.ONWARD
    target: int = 0


class Machine(NamedTuple):
    perf_event_open: int
    """The system call's number."""
    breakpoint_bytes: int
    sampled_registers: tuple[int, int, int, int, int, int, int]
    """perf's numbers for the result, three arguments, and the frame, stack and link registers."""
    has_link_register: bool
    dwarf_stack_register: int
    dwarf_frame_register: int
    code_mask: int
    """Clears what pointer authentication adds to a return address."""
    decode: Callable[[bytes, int], Iterator[Instruction]]
    """Raises ValueError where the bytes are not whole instructions."""
    callee: Callable[[Memory, int], int | None]
    """Given a return address, where the call before it went, if the code alone says."""
    stub_target: Callable[[Memory, int], int | None]
    """Where a PLT stub leads; None for other code."""
