"""What differs between loaders: where they look, and what they take as already loaded."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from wheelfix.model.graph import Attempt, Loaded, Miss, Module


class Loader(ABC):
    origin = "$ORIGIN"  # how a search path refers to its holder's directory
    passes_over: tuple[Miss, ...] = (Miss.ABSENT, Miss.UNSEEN)  # any other miss ends the search
    dlopen_uses_callers_paths = True
    checks_symbol_versions = False
    resolves_symlinks = False  # before taking a library's directory

    @abstractmethod
    def attempts(
        self, name: str, requester: Loaded, program: Loaded | None, opened: bool = False
    ) -> Iterator[Attempt]:
        """The paths to try in an empty environment, before the system's directories."""

    @abstractmethod
    def names_for(self, module: Module, asked_as: str | None) -> Iterable[str]:
        """The names under which later requests are given this module without a search."""

    @abstractmethod
    def expand(self, entry: str, directory: str) -> str:
        """A search path, with the holder's directory put in."""

    def inherits(self, module: Module) -> bool:
        """Does the module use the search paths of what loaded it?"""
        return True
