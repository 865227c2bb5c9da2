"""Test each outside program once in a call, however many packages and threads need it."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from wheelfix.errors import ToolError, ToolStoppedError

_Result = TypeVar("_Result")


class ToolTests:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._outcomes: dict[Hashable, Any] = {}

    def outcome(self, key: Hashable, test: Callable[[], _Result]) -> _Result:
        """A ToolError is an outcome too, and is raised each time. A shortage or a hang is not."""
        with self._lock:
            if key not in self._outcomes:
                try:
                    self._outcomes[key] = test()
                except ToolStoppedError:
                    raise
                except ToolError as error:
                    self._outcomes[key] = error
            found: _Result | ToolError = self._outcomes[key]
        if isinstance(found, ToolError):
            raise ToolError(found.problem, found.remedy)
        return found
