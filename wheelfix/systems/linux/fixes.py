"""The fixes that only an ELF file can have."""

from wheelfix.model.fixes import BinaryFix
from wheelfix.model.graph import SharedObject
from wheelfix.systems.linux.elf.flaws import Flaw


class ClearStack(BinaryFix):
    """It no longer asks for an executable stack."""


class SetInterpreter(BinaryFix):
    def __init__(self, binary: SharedObject, path: str) -> None:
        super().__init__(binary)
        self.path = path


class Mend(BinaryFix):
    def __init__(self, binary: SharedObject, flaw: Flaw) -> None:
        super().__init__(binary)
        self.flaw = flaw


class Weaken(BinaryFix):
    """These unique symbols become weak ones. Any initializer is to be called at load."""

    def __init__(self, binary: SharedObject, symbols: frozenset[str], initializer: str) -> None:
        super().__init__(binary)
        self.symbols, self.initializer = symbols, initializer
