"""x86_64 machine code: the length of each instruction, and where jumps and calls lead."""

import re
from collections.abc import Iterator

from memwatchdog.evidence.elf.machine import Flow, Instruction, Machine
from memwatchdog.evidence.memory import Memory

# What follows each opcode, sixteen opcodes to a group. ".": nothing. "m": a ModRM operand.
# "1", "2", "3", "4": so many bytes. "z": 4 bytes, or 2 after 0x66. "v": as z, or 8 with REX.W.
# "b", "Z": ModRM, then as 1 and z. "a": an address. "t", "T": as b and Z for `test`, else as m.
# "x": not an instruction.
_ONE_BYTE = (
    "mmmm1zxxmmmm1zxx mmmm1zxxmmmm1zxx mmmm1zxxmmmm1zxx mmmm1zxxmmmm1zxx "
    "xxxxxxxxxxxxxxxx ................ xxxmxxxxzZ1b.... 1111111111111111 "
    "bZxbmmmmmmmmmmmm ..........x..... aaaa....1z...... 11111111vvvvvvvv "
    "bb2.xxbZ3.2..1x. mmmmxxx.mmmmmmmm 1111111144x1.... x.xx..tT......mm"
).replace(" ", "")
_AFTER_0F = (
    "mmmmx.....x.xm.b mmmmmmmmmmmmmmmm mmmmxxxxmmmmmmmm ......x.xxxxxxxx "
    "mmmmmmmmmmmmmmmm mmmmmmmmmmmmmmmm mmmmmmmmmmmmmmmm bbbbmmm.mmxxmmmm "
    "4444444444444444 mmmmmmmmmmmmmmmm ...mbmxx...mbmmm mmmmmmmmmmbmmmmm "
    "mmbmbbbm........ mmmmmmmmmmmmmmmm mmmmmmmmmmmmmmmm mmmmmmmmmmmmmmmm"
).replace(" ", "")
_PREFIXES = re.compile(rb"[\x26\x2e\x36\x3e\x40-\x4f\x64-\x67\xf0\xf2\xf3]{0,14}")
_VECTOR_PREFIX_BYTES = {0xC5: 2, 0xC4: 3, 0x62: 4}
_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?(?:\x41\xbb....)?\xf2?\xff\x25(....)", re.DOTALL)


def _signed(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)


def _opcode(code: bytes, at: int) -> tuple[str, int]:
    """Return what follows the opcode, and where."""
    first = code[at]
    if first in _VECTOR_PREFIX_BYTES:
        table = 1 if first == 0xC5 else code[at + 1] & 7
        at += _VECTOR_PREFIX_BYTES[first]
        return (_AFTER_0F[code[at]] if table == 1 else "b" if table == 3 else "m"), at + 1
    if first != 0x0F:
        return _ONE_BYTE[first], at + 1
    if code[at + 1] in (0x38, 0x3A):
        return "m" if code[at + 1] == 0x38 else "b", at + 3
    return _AFTER_0F[code[at + 1]], at + 2


def _operand_bytes(code: bytes, at: int) -> int:
    mode, base = code[at] >> 6, code[at] & 7
    if mode == 3:
        return 1
    indexed = base == 4
    absolute = (code[at + 1] & 7 if indexed else base) == 5
    return 1 + indexed + (4 * absolute, 1, 4)[mode]


def _end(code: bytes, at: int, prefixes: bytes) -> int:
    form, at = _opcode(code, at)
    if form == "x":
        raise ValueError("not an instruction")
    if form in "tT":
        form = "m" if code[at] & 0x30 else "b" if form == "t" else "Z"
    if form in "mbZ":
        at += _operand_bytes(code, at)
    wide = bool(prefixes) and prefixes[-1] & 0xF8 == 0x48
    full = 2 if 0x66 in prefixes and not wide else 4
    sizes = {".": 0, "m": 0, "b": 1, "z": full, "Z": full, "v": 8 if wide else full}
    sizes["a"] = 4 if 0x67 in prefixes else 8
    return at + (sizes[form] if form in sizes else int(form))


def decode(code: bytes, address: int) -> Iterator[Instruction]:
    start = 0
    while start < len(code):
        prefixes = _PREFIXES.match(code, start)
        assert prefixes
        try:
            end = _end(code, prefixes.end(), prefixes[0])
        except IndexError:
            end = len(code) + 1
        if end > len(code):
            raise ValueError("a cut instruction")
        yield Instruction(address + start, *_flow(code[prefixes.end() : end], address + end))
        start = end


def _flow(body: bytes, after: int) -> tuple[Flow, int]:
    if body[0] == 0xC3:
        return Flow.RETURN, 0
    if body[0] in (0xE9, 0xEB) or body[0] >> 4 == 7:
        return Flow.JUMP, after + _signed(body[1:])
    if body[0] == 0x0F and body[1] >> 4 == 8:
        return Flow.JUMP, after + _signed(body[2:])
    if body.startswith(b"\xff\x25"):
        return Flow.JUMP_THROUGH, after + _signed(body[2:])
    return Flow.ONWARD, 0


def callee(memory: Memory, return_address: int) -> int | None:
    call = memory.read(return_address - 6, 6)
    if call.startswith(b"\xff\x15"):  # Built with -fno-plt.
        return memory.word(return_address + _signed(call[2:]))
    return return_address + _signed(call[2:]) if call[1:2] == b"\xe8" else None


def stub_target(memory: Memory, address: int) -> int | None:
    stub = _STUB.match(memory.read(address, 20))
    return memory.word(address + stub.end() + _signed(stub[1])) if stub else None


MACHINE = Machine(
    perf_event_open=298,
    breakpoint_bytes=8,
    sampled_registers=(0, 5, 4, 3, 6, 7, 7),  # ax, di, si, dx, bp, sp, and sp for no link register
    has_link_register=False,
    dwarf_stack_register=7,
    dwarf_frame_register=6,
    code_mask=2**64 - 1,
    decode=decode,
    callee=callee,
    stub_target=stub_target,
)
