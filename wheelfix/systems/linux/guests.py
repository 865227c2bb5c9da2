"""Which binaries run in a process that is not the package's own."""

from collections.abc import Sequence

from wheelfix.model.binary import Role
from wheelfix.model.graph import Graph, LoadGroup, SharedObject, links_of


def guests_among(graph: Graph, binaries: Sequence[SharedObject]) -> list[SharedObject]:
    """Without the programs, and the libraries that only the package's programs load."""
    libraries = [binary for binary in binaries if binary.image.role is not Role.EXECUTABLE]
    if not libraries:
        return []
    of_programs = [group for group in graph.groups if group.root.image.role is Role.EXECUTABLE]
    others = [group for group in graph.groups if group.root.image.role is not Role.EXECUTABLE]
    private = _loaded_by(of_programs) - _loaded_by(others)
    return [library for library in libraries if library not in private]


def _loaded_by(groups: Sequence[LoadGroup]) -> set[SharedObject | None]:
    return {*(group.entry for group in groups), *(link.library for link in links_of(groups))}
