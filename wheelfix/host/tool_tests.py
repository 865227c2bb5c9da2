"""Test each external tool, such as patchelf, only once in a run of wheelfix."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from wheelfix.errors import ToolError, ToolStoppedError

_Result = TypeVar("_Result")


class ToolTests:
    """Remembers whether each external tool, such as patchelf, passed a trial run. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._outcomes: dict[Hashable, Any] = {}

    def outcome(self, key: Hashable, test: Callable[[], _Result]) -> _Result:
        """Return the result of `test`, which runs only the first time that `key` is asked for.

        A ToolError is cached too, and raised each time. No other error is cached, and neither is a
        ToolStoppedError (the tool hung or was killed), since another try may succeed.
        """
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
