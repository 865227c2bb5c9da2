"""Find a wheel's entry points that lack a library on this machine, and that it works without.

Only a portable wheel has any: its publisher left those libraries out on purpose. In a wheel that
was built here, a missing library more likely means that the user forgot a `module load`.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from wheelfix.model.graph import Graph, Link, LoadGroup, Location, SharedObject
from wheelfix.model.group_query import from_links
from wheelfix.model.report import Route
from wheelfix.model.sources import FailureEffect
from wheelfix.names import is_hashed
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import Lookup

if TYPE_CHECKING:
    from wheelfix.resolving.site.failure_effects import FailureEffects

# A module variant, such as core.avx2.abi3.so. Python ignores it, so the package itself picks one.
_VARIANT = r"[^.]+\.(?!abi3|cp\d|cpython-|pypy|graalpy)[^.]+\..+"

_Need = tuple[SharedObject, str]


def with_optional_parts(context: Context, graph: Graph) -> Graph:
    """Return the graph, noting the entry points that lack a library but that the wheel can spare.

    Those entry points go in `optional_parts`. A link to a missing library gets `optional=True` if
    only such entry points need it. The rules then give a warning in place of an error.
    """
    contents = context.contents
    if context.traits.libraries_are_public or not contents.site_packages:
        return graph
    is_recorded = contents.record.optional and context.sees_this_machine
    opened = _opened_in(graph)
    if not is_recorded and not any(_was_left_out(context, k, opened) for k in graph.links):
        return graph
    parts = _Parts(context, graph)
    failing = from_links(lambda link: link if link.route.fails else None)
    spared, essential = set[_Need](), set[_Need]()
    for group in graph.groups:
        for link in failing.of(group):
            (spared if parts.can_do_without(group, link) else essential).add(_need(link))
    spared -= essential
    lacking = {
        entry: tuple(dict.fromkeys(link.name for link in links))
        for entry, links in parts.missing.items()
        if spared.issuperset(map(_need, links))
    }
    links = tuple(link._replace(optional=_need(link) in spared) for link in graph.links)
    return replace(graph, links=links, optional_parts=lacking, unread_sources=parts.unread_sources)


def is_optional_with_other_version(context: Context, graph: Graph, group: LoadGroup) -> bool:
    """Return whether a load group is optional, and may get a wrong version of a library here.

    This applies only to a wheel with a portable tag, under a policy such as `local` that uses this
    machine's libraries. Optional means that the wheel works without the group's entry point. The
    library is a non-system one that the wheel does not bundle, so this machine's may not be the
    version that the publisher built against. An undefined symbol in such a group is only a warning.
    """
    platform = context.platform
    if context.traits.libraries_are_public or not platform.is_portable():
        return False
    if not context.sees_this_machine:
        return False
    from_the_site = (k for k in group.links if k.user.shipped and k.leads_to(Location.SITE))
    left_out = [k for k in from_the_site if not platform.provides(k.name) and not k.replaced]
    if not left_out:
        return False
    parts = _Parts(context, graph)
    parts.missing.setdefault(group.entry, left_out)
    return parts.is_optional(group.entry)


def recorded_as_lacking(context: Context, entry: SharedObject) -> Collection[str]:
    """Return the names of the libraries that wheelfix.json lists as missing for an entry point.

    An earlier repair recorded them when it found the entry point to be optional.
    """
    contents = context.contents
    return contents.record.optional.get(entry.path.removeprefix(f"{contents.site_packages}/"), ())


def _is_missing(link: Link) -> bool:
    return link.route is Route.MISSING and not link.opened


def _opened_in(graph: Graph) -> set[SharedObject]:
    """Return the libraries that other binaries open at run time."""
    return {group.entry for group in graph.groups if group.opener}


def _was_left_out(context: Context, link: Link, opened: Collection[SharedObject]) -> bool:
    """Return whether a missing library seems to have been left out of the wheel on purpose.

    The wheel must have a portable tag, or wheelfix.json must list the library as unverified. The
    result is false for a name with a hash, since that library was once bundled. It is also false
    for an installed package whose environment lacks one of its unconditional requirements. For a
    wheel that is not to run on this machine, `_is_for_users_to_add` must hold.
    """
    if not _is_missing(link):
        return False
    if is_hashed(link.name):
        return False  # the publisher bundled this library, and it has been lost
    if not context.sees_this_machine:
        return context.platform.is_portable() and _is_for_users_to_add(context, link, opened)
    if context.traits.is_installed and context.installation.lacks_a_requirement():
        return False
    return context.platform.is_portable() or link.name in context.contents.record.unverified


def _is_for_users_to_add(context: Context, link: Link, opened: Collection[SharedObject]) -> bool:
    """Return whether a wheel that builds on other wheels leaves a library to those who want it.

    For example, a wheel gets CUDA from NVIDIA's wheels, and leaves out NCCL. The library must be a
    known project's, or be needed by one of the `opened` plugins.
    """
    projects = context.projects
    if not projects.holders(link.name) and link.user not in opened:
        return False
    needed = {name for binary in context.files.own for name in binary.image.linkage.needed}
    return any(map(projects.ways_to, needed))


def _need(link: Link) -> _Need:
    return link.user, link.name


def _depth(binary: SharedObject) -> int:
    return binary.path.count("/")


class _Parts:
    """Decides which of a wheel's entry points the rest of it can work without."""

    def __init__(self, context: Context, graph: Graph) -> None:
        self._context = context
        self.missing: dict[SharedObject, list[Link]] = {}  # by entry point
        missing = from_links(lambda link: link if _is_missing(link) else None)
        for group in graph.groups:
            if links := missing.of(group):
                self.missing.setdefault(group.entry, []).extend(links)
        roots = dict.fromkeys(group.root for group in graph.groups)
        self._roots = [root for root in roots if root.in_package]
        self._modules = [root for root in self._roots if root.is_module]
        self._opened = _opened_in(graph)
        self._verdicts: dict[SharedObject, bool] = {}

    def can_do_without(self, group: LoadGroup, link: Link) -> bool:
        """Return whether a needed library may stay missing, as the wheel can spare `group.entry`.

        The library must also have been left out of the wheel on purpose.
        """
        context, entry = self._context, group.entry
        if link.unfit or not link.user.shipped:
            # A file for the wrong CPU, or an outside library's need, is a fault for the site to
            # fix.
            return False
        if link.name in recorded_as_lacking(context, entry):
            return True
        if not _was_left_out(context, link, self._opened):
            return False
        if Lookup(context, link.name, link.requester).unreadable_path():
            return False
        if entry not in self._verdicts:
            self._verdicts[entry] = self.is_optional(entry)
        return self._verdicts[entry]

    def is_optional(self, entry: SharedObject) -> bool:
        """Return whether the rest of the wheel is usable without this entry point."""
        # If no extension module loads, or no entry point in a wheel without any, then nothing
        # usable would remain.
        if not self._loadable(self._modules or self._roots):
            return False
        if not self._context.contents.in_site_packages(entry.path):
            return False  # a command, or a library for other software
        if entry.is_module:
            return self._is_optional_module(entry)
        failure_effect = self._python.on_file(entry)
        if entry.is_program:
            return bool(self._modules) and failure_effect is not FailureEffect.REQUIRED
        if failure_effect:
            return failure_effect is FailureEffect.GUARDED
        return bool(self._modules) or entry in self._opened or self._is_minor_library(entry)

    def _is_optional_module(self, module: SharedObject) -> bool:
        name = self._name(module)
        builds = [other for other in self._modules if self._name(other) == name]
        if re.fullmatch(_VARIANT, module.file_name):
            if self._loadable(builds):
                return True
            if len(builds) > 1:
                return False
        failure_effect = self._python.on_module(name)
        if failure_effect in (FailureEffect.REQUIRED, FailureEffect.GUARDED):
            return failure_effect is FailureEffect.GUARDED
        if name in self._imported_by_compiled_code:
            return False
        # A private module is there for some code to import, even if none is seen to.
        if failure_effect is None and module.file_name.startswith("_"):
            return False
        return self._are_mostly_loadable(self._modules)

    @cached_property
    def _imported_by_compiled_code(self) -> set[str]:
        """The names of the unloadable modules that a required extension module seems to import.

        The evidence is that the name is a string in that extension module.
        """
        names = {self._name(entry) for entry in self.missing if entry.is_module}
        imported = set[str]()
        for module in self._loadable(self._modules):
            if self._python.on_module(self._name(module)) is FailureEffect.REQUIRED:
                data = self._python.read(module.member)
                imported |= {n for n in names if f"{n}\0".encode(errors="surrogateescape") in data}
        return imported

    def _is_minor_library(self, library: SharedObject) -> bool:
        """Return whether a library looks like a plugin, in a wheel with no extension modules.

        It does if it is more folders deep than some entry point that loads, or if
        `_are_mostly_loadable` holds for the entry points at its own depth.
        """
        if any(_depth(other) < _depth(library) for other in self._loadable(self._roots)):
            return True
        return self._are_mostly_loadable([r for r in self._roots if _depth(r) == _depth(library)])

    def _loadable(self, entries: Collection[SharedObject]) -> list[SharedObject]:
        return [entry for entry in entries if entry not in self.missing]

    def _are_mostly_loadable(self, entries: Collection[SharedObject]) -> bool:
        """Return whether at least half of `entries` load, or over half in an installed package."""
        loadable = len(self._loadable(entries))
        # For a wheel, the user sees the list of unusable parts before installing it, so half may
        # fail. An installed package is already relied on, so more than half must load.
        if self._context.traits.is_installed:
            return 2 * loadable > len(entries)
        return 2 * loadable >= len(entries)

    def _name(self, module: SharedObject) -> str:
        return self._context.contents.module_name(module.path)

    @property
    def unread_sources(self) -> dict[str, str]:
        unread = self._python.unread.items() if self._verdicts else ()
        return {member.name: needed for member, needed in unread}

    @cached_property
    def _python(self) -> "FailureEffects":
        from wheelfix.resolving.site.failure_effects import FailureEffects

        return FailureEffects(self._context, {self._name(m) for m in self._loadable(self._modules)})
