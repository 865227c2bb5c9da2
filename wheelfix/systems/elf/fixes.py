"""The fixes that only an ELF file can have."""

from wheelfix.formats.elf.flaws import Flaw
from wheelfix.formats.elf.image import Rebinding
from wheelfix.model.fixes import BinaryFix
from wheelfix.model.graph import SharedObject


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


class Rebind(BinaryFix):
    """Its symbols are bound anew. It also needs the library, if one is named."""

    def __init__(self, binary: SharedObject, rebinding: Rebinding, library: str = "") -> None:
        super().__init__(binary)
        self.rebinding, self.library = rebinding, library
