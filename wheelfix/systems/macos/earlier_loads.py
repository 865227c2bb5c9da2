"""Work out whether a binary that a module does not link is in the process before that module.

A flat lookup sees every loaded image, except one that was itself opened with RTLD_LOCAL. Python
imports a module without that flag, so the module and its libraries are visible to later ones.
ctypes passes the flag by default, which hides the opened library but not those that it links.
"""

import re
from enum import IntEnum
from functools import cache, cached_property

from wheelfix.archives.wheel.python_source import source_of
from wheelfix.model.graph import Graph, LoadGroup, SharedObject
from wheelfix.model.group_query import Scopes
from wheelfix.model.symbol_names import namespace_of
from wheelfix.resolving.context.context import Context

# Source with none of these words leaves ctypes its default. cffi's dlopen has no RTLD_LOCAL.
_SETS_A_MODE = (b"RTLD_", b"mode=", b"dlopen")


class Loads(IntEnum):
    """Whether a binary is loaded before a module, and is visible to its flat lookups."""

    NEVER = 0
    MAYBE = 1
    PROBABLY = 2  # its project is imported first, and need not load all its binaries
    SURELY = 3


class EarlierLoads:
    """Finds what the package, or a project that it uses, loads before one of its entry points."""

    def __init__(self, context: Context, graph: Graph, scopes: Scopes) -> None:
        self._context, self._graph, self._scopes = context, graph, scopes
        self.before = cache(self._before)

    def _before(self, library: SharedObject, entry: SharedObject) -> Loads:
        """Is `library` loaded, and visible, by the time that Python loads `entry`?"""
        context = self._context
        if not library.shipped:
            package = context.contents.module_name(library.path).partition(".")[0]
            is_first = context.projects.import_order.comes_first([package], entry.path)
            return Loads.PROBABLY if is_first else Loads.MAYBE
        groups = (g for g in self._graph.groups if self._scopes.has(g, library))
        return max((self._by(group, library, entry) for group in groups), default=Loads.NEVER)

    def _by(self, group: LoadGroup, library: SharedObject, entry: SharedObject) -> Loads:
        order, first = self._context.projects.import_order, group.root
        if first.is_program or first is entry:
            return Loads.NEVER if first.is_program else Loads.MAYBE
        if first.is_module:
            is_first = not group.opener and order.imports_first(first.path, entry.path)
        elif first is library and not self._source_sets_a_mode:
            return Loads.MAYBE if self._has_other_openers else Loads.NEVER
        else:
            is_first = order.opens_first(first.path, entry.path)
        return Loads.SURELY if is_first else Loads.MAYBE

    @cached_property
    def _has_other_openers(self) -> bool:
        """May native code, or Python source that was not read, open any library?"""
        is_a_wheel = self._context.traits.has_tags
        return not is_a_wheel or any(binary.image.calls_dlopen for binary in self._graph.shipped)

    @cached_property
    def _source_sets_a_mode(self) -> bool:
        """May the package's Python source open a library without RTLD_LOCAL?"""
        contents = self._context.contents
        files = (member for path, member in contents.members.items() if path.endswith(".py"))
        sources = (source_of(contents, member) for member in files)
        openers = (source for source in sources if b"ctypes" in source or b"dlopen" in source)
        return any(word in source for source in openers for word in _SETS_A_MODE)

    def in_other_packages(self, name: str, arch: str) -> list[SharedObject]:
        """Return the binaries of other packages at hand that export a symbol, and may be used."""
        return [b for b in self._neighbours if b.image.arch == arch and name in b.image.exports]

    @cached_property
    def _neighbours(self) -> list[SharedObject]:
        context = self._context
        paths = (path for companion in context.companions for path in companion.binary_paths)
        found = (context.files.find(path, arch) for path in paths for arch in context.system.archs)
        binaries = [b for b in found if isinstance(b, SharedObject)]
        binaries += context.files.in_other_packages
        is_any = context.traits.shares_prefix
        return [b for b in binaries if is_any or context.installation.may_rely_on(b)]

    def unread_project(self, symbols: list[str]) -> str:
        """Return a project that is not at hand, and whose import may bring the symbols, or "".

        That is one which the wheel uses and whose symbols libraries.toml knows, or a requirement
        that is named like one of the symbols, as a project's C++ namespace or C prefix usually is.
        """
        context, installation = self._context, self._context.installation
        if installation.is_complete or not context.traits.has_tags:
            return ""
        projects = context.projects
        known = context.policy.libraries.projects_defining(symbols)
        found = [each for each in known if projects.requires(each) or projects.is_imported(each)]
        prefixes = {namespace_of(name[1:]).strip("_").lower() for name in symbols}
        found += (r.project for r in projects.requirements if prefixes & _words_of(r.project))
        return next((project for project in found if project not in installation.at_hand), "")


def _words_of(project: str) -> set[str]:
    """Return the namespaces that a project's name suggests: foo and core, for libfoo2-core."""
    words = {project.replace("-", "_"), *project.split("-")}
    return words | {re.sub(r"^(lib|py)(?=..)|(?<=\D)\d+$", "", word) for word in words}
