"""Decode machine code with capstone, which is imported on first use because that takes 30 ms."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import NamedTuple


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
