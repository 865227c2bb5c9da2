"""The interface by which the planner turns drafts into the edits of one binary format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from wheelfix.model.binary import Image, Linkage
from wheelfix.model.plan import Edit, Plan
from wheelfix.planning.drafts import Drafts
from wheelfix.planning.editor import Editor
from wheelfix.resolving.context.context import Context


class Relinker(ABC):
    """Works out the new names and search paths of a system's binaries, and supplies the editor."""

    @abstractmethod
    def relink(self, drafts: Drafts) -> Plan:
        """Return a plan with the edits that make the changes in `drafts`, file by file.

        Raises UnfixableError if a change cannot be made, as when a header has no room for it.
        """

    def empty_library(self, context: Context, like: Image, linkage: Linkage) -> bytes:
        """Return the bytes of a stub library with this linkage, for the same CPU as `like`.

        Only a system that supports stub libraries is asked for one.
        """
        raise NotImplementedError

    @abstractmethod
    def editor(self, context: Context, edits: Sequence[Edit], scratch: Path) -> Editor:
        """Return an editor that is ready for these edits. Raises ToolError or UnfixableError."""
