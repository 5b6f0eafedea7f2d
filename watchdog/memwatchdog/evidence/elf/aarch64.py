"""aarch64 machine code: where jumps and calls lead."""

import struct
from collections.abc import Iterator

from memwatchdog.evidence.elf.machine import Flow, Instruction, Machine
from memwatchdog.evidence.memory import Memory

_RETURNS = (0xD65F03C0, 0xD65F0BFF, 0xD65F0FFF)  # ret, retaa, retab
_BTI_C = 0xD503245F


def _signed(word: int, shift: int, bits: int) -> int:
    value = word >> shift & (1 << bits) - 1
    return value - (value >> bits - 1 << bits)


def _words(code: bytes) -> list[int]:
    return list(struct.unpack_from(f"<{len(code) // 4}I", code))


def decode(code: bytes, address: int) -> Iterator[Instruction]:
    if len(code) % 4 or address % 4:
        raise ValueError("a cut instruction")
    for word in _words(code):
        if word in _RETURNS:
            yield Instruction(address, Flow.RETURN)
        elif word >> 26 == 0b000101:  # b
            yield Instruction(address, Flow.JUMP, address + 4 * _signed(word, 0, 26))
        elif word >> 24 == 0x54 or word >> 25 & 0x3F == 0b011010:  # b.cond, cbz, cbnz
            yield Instruction(address, Flow.JUMP, address + 4 * _signed(word, 5, 19))
        elif word >> 25 & 0x3F == 0b011011:  # tbz, tbnz
            yield Instruction(address, Flow.JUMP, address + 4 * _signed(word, 5, 14))
        else:
            yield Instruction(address)
        address += 4


def callee(memory: Memory, return_address: int) -> int | None:
    word = int.from_bytes(memory.read(return_address - 4, 4), "little")
    return return_address - 4 + 4 * _signed(word, 0, 26) if word >> 26 == 0b100101 else None


def stub_target(memory: Memory, address: int) -> int | None:
    """A stub starts `adrp x16, PAGE; ldr x17, [x16, OFFSET]`, maybe after `bti c`."""
    words = _words(memory.read(address, 12))
    if words[:1] == [_BTI_C]:
        words, address = words[1:], address + 4
    if len(words) < 2 or words[0] & 0x9F00001F != 0x90000010 or words[1] & 0xFFC003FF != 0xF9400211:
        return None
    page = (address >> 12) + (_signed(words[0], 5, 19) << 2 | words[0] >> 29 & 3)
    return memory.word((page << 12) + 8 * (words[1] >> 10 & 0xFFF))


MACHINE = Machine(
    perf_event_open=241,
    breakpoint_bytes=4,
    sampled_registers=(0, 0, 1, 2, 29, 31, 30),
    has_link_register=True,
    dwarf_stack_register=31,
    dwarf_frame_register=29,
    code_mask=2**48 - 1,
    decode=decode,
    callee=callee,
    stub_target=stub_target,
)
