"""Find the unbundled libraries that dlopen may load through a search path out of the package."""

import posixpath
import stat
from functools import cached_property
from pathlib import Path

from wheelfix.model.dlopen_names import DlopenName
from wheelfix.model.graph import Graph, Location, SharedObject
from wheelfix.resolving.context.context import Context
from wheelfix.settings.libraries import LibraryRole


class OpenedByPath:
    """Tells which libraries dlopen may find only through a search path of the build machine.

    If a repair removed such a path, a call that works on this machine would fail.
    """

    def __init__(self, context: Context, graph: Graph) -> None:
        self._context, self._graph = context, graph

    def libraries(self, binary: SharedObject, entry: str) -> list[str]:
        """Return the unbundled libraries that `binary` may dlopen from its search path `entry`.

        They are file names in that directory of the build machine. A repair keeps the entry if
        there are any.
        """
        context = self._context
        if not binary.in_package or not self._may_serve_dlopen(entry):
            return []
        files = context.tree.names_in(entry)
        names = {name for caller in self._callers(binary) for name in self._unopened(caller)}
        found = {file for name in names for file in DlopenName(name).among(files)}
        # If no string names a library there, the binary may compute the name. That is likely if the
        # directory holds no library that the package links to or ships: it is then on the path only
        # for dlopen, so any library in it may be opened.
        may_be_computed = not found and self._may_compute_a_name(binary)
        if may_be_computed and not any(map(self._is_known, files)):
            found = set(filter(context.naming.is_library, files))
        return [file for file in sorted(found) if self._is_left_out(entry, file)]

    def _may_compute_a_name(self, binary: SharedObject) -> bool:
        """May the binary pass dlopen a name that it builds at run time?

        A binary that calls dlopen is assumed to, unless it both has library names among its strings
        and links to a copied library. The second condition follows auditwheel, which keeps the
        search paths of a binary that needs no copied library.
        """
        if not binary.image.calls_dlopen:
            return False
        links = self._graph.links_by_user.get(binary, ())
        gets_a_copy = any(link.leads_to(Location.COPY) for link in links)
        return not (gets_a_copy and self._context.dlopen_names.of(binary))

    def _is_left_out(self, directory: str, file: str) -> bool:
        """Does the file exist, while the package does not hold, link to, copy in or exclude it?"""
        real = self._context.tree.resolve(f"{directory}/{file}")
        if not real or self._context.is_excluded(file):
            return False
        return not self._is_known(file) and not self._is_known(posixpath.basename(real))

    def _may_serve_dlopen(self, entry: str) -> bool:
        """Would dlopen search this entry, and is it an absolute directory that will stay here?

        A directory under /tmp, or in a build's environment, will not stay. Always False for a
        package in a shared prefix, such as conda's.
        """
        context = self._context
        if context.traits.shares_prefix or not context.loader.dlopen_uses_callers_paths:
            return False
        is_there = entry.startswith("/") and context.tree.is_directory(entry)
        return is_there and not context.build_environment_of(entry) and not _is_temporary(entry)

    def _callers(self, binary: SharedObject) -> set[SharedObject]:
        """Return the binaries whose dlopen calls use this binary's search paths."""
        if not self._context.loader.inherits(binary):
            return {binary}
        return self._graph.reached_from([binary], lambda link: link.user.shipped)

    def _unopened(self, caller: SharedObject) -> list[str]:
        return [name for name in self._graph.unopened.get(caller, ()) if not self._is_known(name)]

    def _is_known(self, name: str) -> bool:
        return name in self._known_names or self._context.has_role(name, LibraryRole.PYTHON)

    @cached_property
    def _known_names(self) -> set[str]:
        """The names of the libraries that the package links to, holds or is to have copied in."""
        graph = self._graph
        names = {*graph.included, *self._context.files.by_file_name}
        names.update(name for link in graph.shipped_links for name in (link.name, *link.aliases))
        names.update(binary.path for binary in graph.shipped)
        return set(map(posixpath.basename, names))


def _is_temporary(directory: str) -> bool:
    """Is the directory below a world-writable one such as /tmp, where anyone could create it?"""
    folders = (Path(directory), *Path(directory).parents)
    return any(each.exists() and each.stat().st_mode & stat.S_IWOTH for each in folders)
