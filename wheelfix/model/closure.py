"""All that can be reached in a graph which may have cycles."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from wheelfix.names import normalise_project, requirement_name
from wheelfix.patterns import lazy_pattern

_EXTRAS_ASKED = lazy_pattern(r"\s*[\w.-]+\s*\[([^\]]*)\]")
_EXTRA_IN_A_MARKER = lazy_pattern(r"""\bextra\s*==\s*['"]([^'"]*)""")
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


def required_projects(requirements: Iterable[str], known: Mapping[str, Sequence[str]]) -> set[str]:
    """Directly or not. `known` has other projects' requirements, by normalised name.

    Of those, one for an extra counts only where that extra is asked for.
    """

    def below(requirement: str) -> Iterator[str]:
        asked = _EXTRAS_ASKED.match(requirement)
        extras = {normalise_project(e.strip()) for e in asked[1].split(",")} if asked else set()
        for text in known.get(requirement_name(requirement), ()):
            is_for = set(map(normalise_project, _EXTRA_IN_A_MARKER.findall(text)))
            if not is_for or is_for & extras:
                yield text

    return set(map(requirement_name, reachable(requirements, below)))
