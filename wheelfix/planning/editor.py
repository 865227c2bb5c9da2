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

        `result` is the edited file, parsed again; None if it no longer parses as a binary.
        """

    def tool_for(self, edit: Edit) -> PatchelfInfo | None:
        """Return the version and warnings of the patchelf that made an edit; None if none did."""
        return None

    def falls_back(self, edit: Edit, fault: str) -> bool:
        """Switch to another tool after an edit failed verification; return whether to retry.

        For example, patchelf takes over from the built-in ELF editor. `fault` says what was wrong.
        """
        return False

    def suspect(self, edit: Edit) -> tuple[str, str] | None:
        """Return (tool and version, remedy) if a tool with known bugs made the edit, else None.

        An old patchelf is one. It is named as the likely cause when the edit fails verification.
        """
        return None
