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


def components(nodes: Iterable[Node], below: Callable[[Node], Iterable[Node]]) -> list[list[Node]]:
    """Those that all reach each other, with each such set after all the sets that it reaches."""
    found: list[list[Node]] = []
    done: set[Node] = set()
    places: dict[Node, int] = {}  # in `unfinished`
    unfinished: list[Node] = []
    starts: list[int] = []  # where each set may begin there
    trail: list[tuple[int, Iterator[Node]]] = [(-1, iter(nodes))]
    while trail:
        place, onward = trail[-1]
        for node in onward:
            if node in done:
                continue
            if node not in places:
                places[node] = len(unfinished)
                starts.append(places[node])
                unfinished.append(node)
                trail.append((places[node], iter(below(node))))
                break
            while starts[-1] > places[node]:
                starts.pop()
        else:
            trail.pop()
            if starts and starts[-1] == place:
                starts.pop()
                found.append(unfinished[place:])
                done.update(found[-1])
                del unfinished[place:]
    return found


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
