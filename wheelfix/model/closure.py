"""Algorithms on graphs that may have cycles: reachability, components and requirements."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from wheelfix.names import normalise_project, requirement_name

_EXTRAS_ASKED = r"\s*[\w.-]+\s*\[([^\]]*)\]"
_EXTRA_IN_A_MARKER = r"""\bextra\s*==\s*['"]([^'"]*)"""
Node = TypeVar("Node")


def reachable(starts: Iterable[Node], below: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """Return the starts and every node that they lead to. `below` gives a node's successors."""
    reached = set(starts)
    pending = list(reached)
    while pending:
        fresh = set(below(pending.pop())) - reached
        reached |= fresh
        pending += fresh
    return reached


def components(nodes: Iterable[Node], below: Callable[[Node], Iterable[Node]]) -> list[list[Node]]:
    """Return a graph's strongly connected components, each after all those that it leads to.

    `below` gives a node's successors.
    """
    found: list[list[Node]] = []
    done: set[Node] = set()
    positions: dict[Node, int] = {}  # each visited node's index in `unfinished`
    unfinished: list[Node] = []
    starts: list[int] = []  # the indexes in `unfinished` at which a component may begin
    stack: list[tuple[int, Iterator[Node]]] = [(-1, iter(nodes))]
    while stack:
        position, successors = stack[-1]
        for node in successors:
            if node in done:
                continue
            if node not in positions:
                positions[node] = len(unfinished)
                starts.append(positions[node])
                unfinished.append(node)
                stack.append((positions[node], iter(below(node))))
                break
            while starts[-1] > positions[node]:
                starts.pop()
        else:
            stack.pop()
            if starts and starts[-1] == position:
                starts.pop()
                found.append(unfinished[position:])
                done.update(found[-1])
                del unfinished[position:]
    return found


def extras_in_marker(requirement: str) -> list[str]:
    """Return the normalised names of the extras that a requirement's marker asks for."""
    found = re.findall(_EXTRA_IN_A_MARKER, requirement) if "extra" in requirement else ()
    return list(map(normalise_project, found))


def required_projects(requirements: Iterable[str], known: Mapping[str, Sequence[str]]) -> set[str]:
    """Return the normalised names of the projects that `requirements` pull in, directly or not.

    `known` maps a normalised project name to its own requirements. One of those with an `extra ==
    "x"` marker is followed only if the project was required as `project[x]`.
    """

    def below(requirement: str) -> Iterator[str]:
        asked = re.match(_EXTRAS_ASKED, requirement)
        extras = {normalise_project(e.strip()) for e in asked[1].split(",")} if asked else set()
        for text in known.get(requirement_name(requirement), ()):
            only_for = extras_in_marker(text)
            if not only_for or not extras.isdisjoint(only_for):
                yield text

    return set(map(requirement_name, reachable(requirements, below)))
