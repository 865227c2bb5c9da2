"""Cache what one run of wheelfix learns about this machine, for all the packages in that run."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from wheelfix.host.change_detector import differs
from wheelfix.host.owners import Owners
from wheelfix.host.tool_tests import ToolTests

Fact = TypeVar("Fact")


class HostCache:
    """What one run of wheelfix has learned about this machine, shared by all its packages.

    That is which installed package owns each file, whether each tool such as patchelf works, and
    results that were computed from a file's contents.
    """

    def __init__(self) -> None:
        self.owners = Owners()
        self.tool_tests = ToolTests()
        self._facts: dict[tuple[str, str], tuple[os.stat_result, Any]] = {}

    def fact(self, topic: str, path: str, compute: Callable[[], Fact]) -> Fact:
        """Return the result of `compute`, cached by topic and path until the file changes.

        `topic` is any label that tells apart different results for one file. The result must depend
        on that file alone.
        """
        status, known = os.stat(path), self._facts.get((topic, path))
        if known is None or differs(status, known[0]):
            known = self._facts[topic, path] = status, compute()
        fact: Fact = known[1]
        return fact
