"""All that can be reached in a graph which may have cycles."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Node = TypeVar("Node")


def reachable(starts: Iterable[Node], below: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """The starts are among them."""
    reached = set(starts)
    pending = list(reached)
    while pending:
        fresh = set(below(pending.pop())) - reached
        reached |= fresh
        pending += fresh
    return reached
