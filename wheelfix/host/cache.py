"""What one call has learnt of this machine's files, so that no input asks again."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from wheelfix.host.change_detector import differs
from wheelfix.host.owners import Owners
from wheelfix.host.tool_tests import ToolTests

Fact = TypeVar("Fact")


class HostCache:
    def __init__(self) -> None:
        self.owners = Owners()
        self.tool_tests = ToolTests()
        self._facts: dict[tuple[str, str], tuple[os.stat_result, Any]] = {}

    def fact(self, topic: str, path: str, find_out: Callable[[], Fact]) -> Fact:
        """For what depends on the file alone. It is found out again once the file has changed."""
        status, known = os.stat(path), self._facts.get((topic, path))
        if known is None or differs(status, known[0]):
            known = self._facts[topic, path] = status, find_out()
        fact: Fact = known[1]
        return fact
