"""The interface of a system's editor, which writes and verifies the edited binaries."""

from abc import ABC, abstractmethod
from pathlib import Path

from wheelfix.model.binary import Binary
from wheelfix.model.plan import DebugFile, Edit
from wheelfix.model.report import PatchelfInfo


class Editor(ABC):
    """Makes the edits of one plan. Threads share it."""

    def debug_file(self, edit: Edit, original: Path, target: Path) -> DebugFile:
        """Write what stripping takes from a file, for --debug-dir."""
        raise NotImplementedError

    @abstractmethod
    def edit(self, edit: Edit, original: Path, target: Path) -> None:
        """Write the edited file. Raises UnfixableError."""

    @abstractmethod
    def fault(self, edit: Edit, original: Path, edited: Path, result: Binary | None) -> str | None:
        """How the edited file differs from what was meant. `result` is it, read afresh."""

    def tool_for(self, edit: Edit) -> PatchelfInfo | None:
        """The outside program that had a hand in the edit, with the warnings for that file."""
        return None

    def falls_back(self, edit: Edit, fault: str) -> bool:
        """Hear that an edit failed its proof. True if it will be made another way next time."""
        return False

    def suspect(self, edit: Edit) -> tuple[str, str] | None:
        """A tool with known faults that had a hand in the edit, and the way round it."""
        return None
