"""Cache what one call learns about this machine, so that all of its inputs share the answers."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from wheelfix.host.change_detector import differs
from wheelfix.host.owners import Owners
from wheelfix.host.tool_tests import ToolTests

Fact = TypeVar("Fact")


class HostCache:
    """One call's cache of file owners, tool tests and facts read from this machine's files."""

    def __init__(self) -> None:
        self.owners = Owners()
        self.tool_tests = ToolTests()
        self._facts: dict[tuple[str, str], tuple[os.stat_result, Any]] = {}

    def fact(self, topic: str, path: str, compute: Callable[[], Fact]) -> Fact:
        """Return the result of `compute`, cached by topic and path until the file changes.

        The result must depend on that file alone.
        """
        status, known = os.stat(path), self._facts.get((topic, path))
        if known is None or differs(status, known[0]):
            known = self._facts[topic, path] = status, compute()
        fact: Fact = known[1]
        return fact
