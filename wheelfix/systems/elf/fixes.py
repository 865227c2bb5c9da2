"""The fixes that only an ELF file can have."""

from wheelfix.formats.elf.flaws import Flaw
from wheelfix.formats.elf.image import Rebinding
from wheelfix.model.fixes import BinaryFix
from wheelfix.model.graph import SharedObject


class ClearStack(BinaryFix):
    """A fix that stops the binary from asking for an executable stack."""


class SetInterpreter(BinaryFix):
    """A fix that makes `path` the program's dynamic loader (PT_INTERP)."""

    def __init__(self, binary: SharedObject, path: str) -> None:
        super().__init__(binary)
        self.path = path


class AddNeeded(BinaryFix):
    """A fix that adds a library of the system to the end of DT_NEEDED."""

    def __init__(self, binary: SharedObject, name: str) -> None:
        super().__init__(binary)
        self.name = name


class Mend(BinaryFix):
    """A fix that corrects one flaw in the binary's headers."""

    def __init__(self, binary: SharedObject, flaw: Flaw) -> None:
        super().__init__(binary)
        self.flaw = flaw


class Rebind(BinaryFix):
    """A fix that changes how symbols bind, such as by making some weak, protected or imported.

    If `library` is given, it is also added to DT_NEEDED.
    """

    def __init__(self, binary: SharedObject, rebinding: Rebinding, library: str = "") -> None:
        super().__init__(binary)
        self.rebinding, self.library = rebinding, library
