"""The interface of a system's editor, which writes and verifies the edited binaries."""

from abc import ABC, abstractmethod
from pathlib import Path

from wheelfix.model.binary import Binary
from wheelfix.model.plan import DebugFile, Edit
from wheelfix.model.report import PatchelfInfo


class Editor(ABC):
    """Writes and verifies the edited binaries of one plan. Several threads share one editor."""

    def debug_file(self, edit: Edit, original: Path, target: Path) -> DebugFile:
        """Write the symbols that stripping removes from a file to `target`, for --debug-dir."""
        raise NotImplementedError

    @abstractmethod
    def edit(self, edit: Edit, original: Path, target: Path) -> None:
        """Write the edited form of `original` to `target`. Raises UnfixableError."""

    @abstractmethod
    def fault(self, edit: Edit, original: Path, edited: Path, result: Binary | None) -> str | None:
        """Return how the edited file differs from what the edit asked for, or None if it is right.

        `result` is the edited file as the reader sees it afresh.
        """

    def tool_for(self, edit: Edit) -> PatchelfInfo | None:
        """Return the external tool that made the edit, with its warnings for that file, or None."""
        return None

    def falls_back(self, edit: Edit, fault: str) -> bool:
        """Note that an edit failed its proof, and return whether a retry will use another way."""
        return False

    def suspect(self, edit: Edit) -> tuple[str, str] | None:
        """Return the name of a tool with known bugs that made the edit, and a remedy; or None."""
        return None
