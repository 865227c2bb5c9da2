"""Work out which process a library runs in: that of the package's own program, or another's."""

import posixpath
from collections.abc import Collection, Iterable, Sequence

from wheelfix.model.graph import Graph, LoadGroup, SharedObject, links_of
from wheelfix.model.sources import NameSource
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.dlopen.python_calls import file_name, may_mean


def in_host_process(
    context: Context, graph: Graph, binaries: Sequence[SharedObject]
) -> list[SharedObject]:
    """Return those of the binaries that Python, or another outside program, may load.

    That leaves out programs, and libraries that only the package's own programs load.
    """
    libraries = [binary for binary in binaries if not binary.is_program]
    if not libraries:
        return []
    others = [group for group in graph.groups if not group.root.is_program]
    private = _loaded_by(_program_groups(graph)) - _loaded_by(others)
    if not private.isdisjoint(libraries):
        candidates = (each for each in private if not each.is_program)
        private -= graph.reached_from(_opened_by_python(context, candidates))
    return [library for library in libraries if library not in private]


def in_programs_with(graph: Graph, libraries: Collection[SharedObject]) -> set[SharedObject]:
    """Return the programs that load any of the libraries, and everything else that they load."""
    groups = _program_groups(graph)
    roots = {group.root for group in groups if not _loaded_by([group]).isdisjoint(libraries)}
    return _loaded_by([group for group in groups if group.root in roots])


def _program_groups(graph: Graph) -> list[LoadGroup]:
    return [group for group in graph.groups if group.root.is_program]


def _loaded_by(groups: Sequence[LoadGroup]) -> set[SharedObject]:
    libraries = filter(None, (link.library for link in links_of(groups)))
    return {*(group.entry for group in groups), *libraries}


def _opened_by_python(context: Context, libraries: Iterable[SharedObject]) -> list[SharedObject]:
    """Return those of the libraries that the package's Python source may open, as with ctypes.

    If all such calls in a source file compute the library's name at run time, that file is taken to
    open any of the package's own libraries.
    """
    names, opens_any = set[str](), False
    for source in context.contents.sources:
        calls = source.python.calls if source.python else ()
        literal = (call for call in calls if call.name_source is not NameSource.COMPUTED)
        named = {file_name(context, call) for call in literal}
        names.update(map(posixpath.basename, named))
        opens_any = opens_any or (bool(calls) and not named)
    return [
        library
        for library in libraries
        if (opens_any and library.in_package)
        or any(may_mean(name, library.file_name) for name in names)
    ]
