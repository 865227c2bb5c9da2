"""The fixes that only an ELF file can have."""

from typing import NamedTuple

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


class Rebinding(NamedTuple):
    """What becomes of some of the symbols that a file defines."""

    weak: frozenset[str] = frozenset()
    protected: frozenset[str] = frozenset()  # so the file's own uses of them are bound to it
    imported: frozenset[str] = frozenset()  # so it no longer defines them
    initializer: str = ""  # a function that is then called at load


class Rebind(BinaryFix):
    """Its symbols are bound anew. It also needs the library, if one is named."""

    def __init__(self, binary: SharedObject, rebinding: Rebinding, library: str = "") -> None:
        super().__init__(binary)
        self.rebinding, self.library = rebinding, library
