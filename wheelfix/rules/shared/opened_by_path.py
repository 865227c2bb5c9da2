"""What dlopen may find by a search path that leads out of the package, and nothing ships."""

import posixpath
import stat
from functools import cached_property
from pathlib import Path

from wheelfix.model.closure import reachable
from wheelfix.model.dlopen_names import DlopenName
from wheelfix.model.graph import Graph, Link, Location, SharedObject
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared.rule import grouped
from wheelfix.settings.libraries import LibraryRole


class OpenedByPath:
    """Without such a path, a call that works on this machine would fail after a repair."""

    def __init__(self, context: Context, graph: Graph) -> None:
        self._context, self._graph = context, graph

    def libraries(self, binary: SharedObject, entry: str) -> list[str]:
        """Their file names, in the directory of one of the binary's search paths."""
        context = self._context
        if binary.location is not Location.PACKAGE or not self._may_serve(entry):
            return []
        files = context.tree.names_in(entry)
        names = {name for caller in self._callers(binary) for name in self._unopened(caller)}
        found = {file for name in names for file in DlopenName(name).among(files)}
        # A name may be computed. That is likely where the linker had no use for the directory.
        if not found and self._may_compute_a_name(binary) and not any(map(self._is_met, files)):
            found = set(filter(context.naming.is_library, files))
        return [file for file in sorted(found) if self._is_left_out(entry, file)]

    def _may_compute_a_name(self, binary: SharedObject) -> bool:
        """A name among its strings explains the call.

        auditwheel leaves the paths of a binary that gets no copy, so there the doubt is enough.
        """
        if not binary.image.calls_dlopen:
            return False
        gets_a_copy = any(link.leads_to(Location.COPY) for link in self._links_of.get(binary, ()))
        return not (gets_a_copy and self._context.dlopen_names.of(binary))

    def _is_left_out(self, directory: str, file: str) -> bool:
        real = self._context.tree.resolve(f"{directory}/{file}")
        if not real or self._context.is_excluded(file):
            return False
        return not self._is_met(file) and not self._is_met(posixpath.basename(real))

    def _may_serve(self, entry: str) -> bool:
        context = self._context
        if context.traits.shares_prefix or not context.loader.dlopen_uses_callers_paths:
            return False
        is_there = entry.startswith("/") and context.tree.is_directory(entry)
        return is_there and not context.build_environment_of(entry) and not _is_temporary(entry)

    def _callers(self, binary: SharedObject) -> set[SharedObject]:
        """Those that search by its paths."""
        if not self._context.loader.inherits(binary):
            return {binary}

        def below(user: SharedObject) -> list[SharedObject]:
            return [link.library for link in self._links_of.get(user, ()) if link.library]

        return reachable([binary], below)

    def _unopened(self, caller: SharedObject) -> list[str]:
        return [name for name in self._graph.unopened.get(caller, ()) if not self._is_met(name)]

    @cached_property
    def _links_of(self) -> dict[SharedObject, list[Link]]:
        return grouped(self._graph.shipped_links, lambda link: link.user)

    def _is_met(self, name: str) -> bool:
        return name in self._met or self._context.has_role(name, LibraryRole.PYTHON)

    @cached_property
    def _met(self) -> set[str]:
        """The names of the libraries that are linked, held or shipped."""
        graph = self._graph
        names = {*graph.included, *self._context.files.by_file_name}
        names.update(name for link in graph.shipped_links for name in (link.name, *link.aliases))
        names.update(binary.path for binary in graph.shipped)
        return set(map(posixpath.basename, names))


def _is_temporary(directory: str) -> bool:
    """Below a folder such as /tmp, anyone on a user's machine could make it and fill it."""
    folders = (Path(directory), *Path(directory).parents)
    return any(each.exists() and each.stat().st_mode & stat.S_IWOTH for each in folders)
