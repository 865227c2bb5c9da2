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
        """Return the CPUs that the --plat tag names, to pick the binaries of a wheel tagged `any`.

        The result is empty if the tag is another system's. By default it is always empty, so that
        --plat alone does not make such a wheel native.
        """
        return ()

    @abstractmethod
    def system(self, archs: tuple[str, ...], contents: Contents, plat: str) -> System:
        """Create this system's `System` for a package that is built for the CPUs `archs`.

        `plat` is the value of --plat, or empty. Linux takes the libc from it if no binary shows
        one.
        """

    @abstractmethod
    def relinker(self) -> "Relinker":
        """Return the `Relinker` that plans the edits of this system's binaries."""

    def load_test_env(self, system: System) -> "type[LoadTestEnv]":
        """Return the class of the environment that --test uses. The default confines nothing."""
        from wheelfix.loadtest.environment import LoadTestEnv

        return LoadTestEnv
