"""The fixes that only Windows has."""

from wheelfix.model.fixes import BinaryFix
from wheelfix.model.graph import SharedObject


class LoadFirst(BinaryFix):
    """A fix that has the import hook in the Python file `site` preload the DLL by its path."""

    def __init__(self, binary: SharedObject, site: str, opened_as: str = "") -> None:
        super().__init__(binary)
        self.site = site
        self.opened_as = opened_as  # the name that the package's Python source asks for


class ClearLoadFlags(BinaryFix):
    """A fix that clears a binary's DependentLoadFlags, so that Windows searches as usual."""
