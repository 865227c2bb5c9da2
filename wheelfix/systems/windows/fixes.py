"""What only Windows' rules ask of the planner."""

from wheelfix.model.fixes import BinaryFix
from wheelfix.model.graph import SharedObject


class LoadFirst(BinaryFix):
    """The hook in the source file at `site` loads the DLL, which then answers to its name."""

    def __init__(self, binary: SharedObject, site: str, opened_as: str = "") -> None:
        super().__init__(binary)
        self.site = site
        self.opened_as = opened_as  # the name that the package's Python source asks for
