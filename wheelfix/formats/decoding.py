"""Decode machine code with capstone, which is imported on first use because that takes 30 ms."""

from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

LONGEST_INSTRUCTION = 15
LEAD_BYTES = 96  # enough for a decoder to fall into step with x86 code, and for data to stop it
_LEAVES = ("ret", "jmp", "ud2", "int3", "hlt", "b", "br", "brk")


class Instruction(NamedTuple):
    """One decoded instruction, in Intel's or Arm's own syntax."""

    address: int
    size: int
    mnemonic: str
    operands: str

    @property
    def text(self) -> str:
        """The instruction as a disassembler prints it."""
        return f"{self.mnemonic} {self.operands}".rstrip()


@cache
def has_decoder() -> bool:
    """Is capstone installed? It is a requirement only on the hosts for which it has a wheel."""
    return find_spec("capstone") is not None


def decode(arch: str, code: bytes, address: int) -> Iterator[Instruction]:
    """Yield the instructions of "x86_64" or "aarch64" code, up to the first that is not valid."""
    import capstone  # type: ignore[import-untyped]

    if arch == "x86_64":
        decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    else:
        decoder = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
    return map(Instruction._make, decoder.disasm_lite(code, address))


def first_instruction(arch: str, code: bytes, address: int) -> str:
    """Return the first instruction of `code` in backquotes, or "" if it cannot be decoded here."""
    can_decode = arch in ("x86_64", "aarch64") and has_decoder()
    if can_decode and (instruction := next(decode(arch, code, address), None)):
        return f"`{instruction.text}`"
    return ""


def is_an_instruction(arch: str, code: bytes, offset: int) -> bool:
    """Does decoding from a little earlier lead, through valid instructions, to one at `offset`?"""
    # The second start is for when the first, inside an instruction, gives an invalid one.
    for start in {max(0, offset - lead) for lead in (LEAD_BYTES, LEAD_BYTES - 20)}:
        instructions = decode(arch, code[start : offset + LONGEST_INSTRUCTION], start)
        if any(instruction.address == offset for instruction in instructions):
            return True
    return False


def offsets_before_leaving(arch: str, function: bytes) -> Iterator[int]:
    """Yield the offsets of a function's instructions, up to its first return or plain jump."""
    for instruction in decode(arch, function, 0):
        if instruction.mnemonic in _LEAVES:
            return
        yield instruction.address
