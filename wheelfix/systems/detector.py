"""The class through which the pipeline reaches one target system."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from wheelfix.model.package import Contents
from wheelfix.resolving.context.system import System

if TYPE_CHECKING:
    from wheelfix.loadtest.environment import LoadTestEnv
    from wheelfix.planning.relinker import Relinker


class SystemDetector(ABC):
    """Recognises one system's platform tags, and creates the objects that handle its packages.

    Each system's detector.py has an instance named DETECTOR. It imports the relinker and the test
    environment only when asked, so that a plain `check` loads neither.
    """

    @abstractmethod
    def claimed_archs(self, platforms: Sequence[str]) -> tuple[str, ...]:
        """Return the CPUs that wheel tags or a conda subdir name; none if not this system's."""

    def asked_archs(self, plat: str) -> tuple[str, ...]:
        """Return the CPUs whose binaries --plat selects in a wheel that is for any platform."""
        return ()

    @abstractmethod
    def system(self, archs: tuple[str, ...], contents: Contents, plat: str) -> System:
        """Return the target of a package that claims these CPUs, or has most binaries for them."""

    @abstractmethod
    def relinker(self) -> "Relinker":
        """Return what plans and makes the edits of this system's binaries."""

    def load_test_env(self, system: System) -> "type[LoadTestEnv]":
        """Return the class of the environment that --test uses. The default confines nothing."""
        from wheelfix.loadtest.environment import LoadTestEnv

        return LoadTestEnv
