"""Decide which copied libraries keep their file name or SONAME, as something opens them by it."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from wheelfix.grouping import grouped
from wheelfix.model.closure import reachable
from wheelfix.model.fixes import Bind, Fix, Redirect, Ship
from wheelfix.model.graph import Graph, Link, Location, SharedObject
from wheelfix.model.resources import Overwrite
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.dlopen_names import is_sibling, names_exactly
from wheelfix.resolving.dlopen.python_calls import may_open_any
from wheelfix.settings.libraries import LibraryRole


class PlainNames:
    """Decides which copied libraries keep an unhashed file name or SONAME, or get a made-up one.

    It covers the copies that are opened with dlopen or named by --include. `file_names`, `sonames`
    and `private_sonames` are keyed by a copy's path on this machine.
    """

    def __init__(
        self,
        context: Context,
        graph: Graph,
        fixes: Sequence[Fix],
        below: Mapping[SharedObject, Sequence[tuple[str, SharedObject]]],
        digest: Callable[[SharedObject], str],
    ) -> None:
        """`below` maps each binary to its (needed name, library) pairs; `digest` hashes one."""
        self._context, self._graph, self._below, self._digest = context, graph, below, digest
        self._linked = {library for needs in below.values() for _, library in needs}
        redirected = {fix.library.binary for fix in fixes if isinstance(fix, Redirect)}
        # The hook makes ctypes and cffi open these libraries by path. They can therefore get hashed
        # names, on a system where a forwarder can take the plain one.
        self._redirected = redirected if context.system.supports_stub_libraries else set()
        self.file_names: dict[str, str] = {}
        self.sonames: set[str] = set()
        self.private_sonames: dict[str, str] = {}
        # These write the private SONAMEs into the binaries that open the copies.
        self.overwrites: list[Mapping[SharedObject, Sequence[Overwrite]]] = []
        self._name_copies(fixes)

    def _name_copies(self, fixes: Sequence[Fix]) -> None:
        bound = (fix.link for fix in fixes if isinstance(fix, Bind))
        opening = (link for link in bound if link.opened and link.leads_to(Location.COPY))
        for copy, links in grouped(opening, lambda link: link.library).items():
            assert copy
            self._name_opened(copy, links)
        for included in (fix.library for fix in fixes if isinstance(fix, Ship)):
            name, copy = posixpath.basename(included.path), included.binary
            if copy not in self._redirected and not self._replaces_the_systems(name, copy):
                self.file_names[copy.path] = name

    def _name_opened(self, copy: SharedObject, links: list[Link]) -> None:
        """Decide how a copied library stays findable by the dlopen calls in `links`.

        The first choice is a made-up SONAME, which is also written over the name in the callers.
        The second is a hashed file name, with a stub library under the opened name that loads the
        copy. Failing both, the copy itself gets the opened name as its file name.
        """
        links = [link for link in links if not self._replaces_the_systems(link.name, copy)]
        if copy in self._redirected:
            # --include adds a link from every copy that calls dlopen. This library is included for
            # Python's calls, so keep only the links that have other evidence.
            links = [link for link in links if self._may_really_open(link)]
        if links and self._can_be_private(copy, links) and self._make_private(copy, links):
            return
        for link in links:
            if not self._can_be_forwarded(link, copy):
                self.file_names.setdefault(copy.path, posixpath.basename(link.name))
            # With its SONAME kept, dlopen finds the copy once it is loaded. A library that Python
            # uses too must not keep it, or Python would get the copy.
            elif not self._context.has_role(link.name, LibraryRole.USED_BY_PYTHON):
                self.sonames.add(copy.path)

    def _make_private(self, copy: SharedObject, links: list[Link]) -> bool:
        """Try to give a copied library a made-up SONAME, and write that into its dlopen callers.

        Return False, and change nothing, unless every dlopen call that may be for the copy can be
        rewritten. For example, a name that the package computes at run time cannot.
        """
        from wheelfix.planning.opened_names import name_overwrites, private_name

        if not (private := private_name(self._context, links[0].name, self._digest(copy))):
            return False
        overwrites = name_overwrites(self._context, self._graph, links, private)
        # A name that is computed at run time may be this copy's, and would find it only by its
        # original SONAME.
        if not overwrites or not self._opens_only_constant_names:
            return False
        self.overwrites.append(overwrites)
        self.private_sonames[copy.path] = private
        return True

    @cached_property  # finding out means decompressing each binary that calls dlopen
    def _opens_only_constant_names(self) -> bool:
        from wheelfix.planning.opened_names import opens_only_constant_names

        return opens_only_constant_names(self._context)

    def _replaces_the_systems(self, name: str, copy: SharedObject) -> bool:
        """Does --include bundle this library in place of the system's, and a binary link to it?

        Such a copy needs a hashed name. Under its plain one, the loader would reuse the system's
        library whenever that had been loaded first.
        """
        return copy in self._linked and bool(self._context.include_replacing_system(name))

    def _may_really_open(self, link: Link) -> bool:
        """Is there evidence, apart from --include, that `link.user` dlopens the library?

        True if that binary has the library's name among its strings or filtees. The package's own
        binaries are assumed to open it even without the name.
        """
        user, name = link.user, link.name
        is_named = names_exactly(user, name) or self._context.dlopen_names.may_name(user, name)
        return is_named or user.in_package or name in user.image.filtees

    def _can_be_private(self, copy: SharedObject, links: list[Link]) -> bool:
        """Would dlopen and ctypes still find the copied library if its SONAME were made up?

        The library must be loaded on import, as a linked dependency. Nothing may ask for its
        original name: neither Python itself, nor a ctypes call (which --include implies) unless the
        import hook redirects it. Always False where dlopen ignores the caller's search paths, as
        musl's does.
        """
        context, name = self._context, links[0].name
        if not context.loader.dlopen_uses_callers_paths or copy not in self._loaded_on_import:
            return False
        if context.has_role(name, LibraryRole.USED_BY_PYTHON):
            return False
        if copy in self._redirected:
            return True
        # Without a redirect, Python's calls find the copy only by its SONAME.
        is_included = name in context.options.include
        return not is_included and not may_open_any(context.contents, context.naming, [name])

    @cached_property
    def _loaded_on_import(self) -> set[SharedObject]:
        starts = (*self._context.files.own, *self._redirected)
        return reachable(starts, lambda user: (each for _, each in self._below.get(user, ())))

    def _can_be_forwarded(self, link: Link, copy: SharedObject) -> bool:
        """Can the copied library get a hashed name, with a stub under the name that is opened?

        Never for a filtee, or where dlopen ignores the caller's search paths. Otherwise it can if
        the import hook redirects ctypes to it. It also can if a binary links to it, unless
        --include names it or the caller is another library with the same stem.
        """
        context = self._context
        if not context.system.supports_stub_libraries:
            return False
        if not context.loader.dlopen_uses_callers_paths or link.name in link.user.image.filtees:
            return False
        if copy in self._redirected:
            return True
        is_another_sibling = is_sibling(link.user, link.name) and copy is not link.user
        is_included = link.name in context.options.include
        return copy in self._linked and not is_another_sibling and not is_included
