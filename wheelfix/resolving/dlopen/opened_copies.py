"""Find the dlopen calls that will reach a library which is being copied for another reason."""

import posixpath
from collections.abc import Collection, Iterator, Mapping

from wheelfix.model.dlopen_names import DlopenName
from wheelfix.model.graph import Candidate, Link, Loaded, Location, SharedObject, Supplier
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.dlopen_names import is_sibling, names_exactly
from wheelfix.settings.libraries import LibraryRole


def links_to_copies(
    context: Context,
    links: Collection[Link],
    included: Collection[Loaded],
    unopened: Mapping[SharedObject, tuple[str, ...]],
) -> Iterator[Link]:
    """Yield a dlopen `Link` for each library to be copied in that the repaired package may open.

    The copy must then stay loadable by the name that dlopen is given. `links` and `included` say
    which libraries are being copied. `unopened` has the names in each binary's strings that led to
    no file. A desktop library, such as a sound server's, normally gets no link, so that dlopen
    finds the one on the user's machine.
    """
    copies = _Copies(context, links, included)
    yield from copies.opened_by_themselves()
    for binary, texts in unopened.items():
        if binary.shipped and binary.image.calls_dlopen:
            for text in texts:
                yield from copies.named_by(binary, text)


class _Copies:
    """The libraries that are to be copied, indexed by the names that could open them."""

    def __init__(
        self, context: Context, links: Collection[Link], included: Collection[Loaded]
    ) -> None:
        self._context = context
        self._already_opened = {(link.user, link.library) for link in links if link.opened}
        self._needed: dict[str, Loaded] = {}
        self._linked: dict[tuple[SharedObject, str], Loaded] = {}
        self._keep_their_names: dict[str, Loaded] = {}
        for link in links:
            if link.provider and link.leads_to(Location.COPY):
                name = posixpath.basename(link.name)  # an install name is a path
                self._needed[name] = self._linked[link.user, name] = link.provider
                if link.opened:
                    self._keep_their_names[name] = link.provider
        for found in included:
            self._keep_their_names[posixpath.basename(found.path)] = found
        every = self._needed | self._keep_their_names
        self._openable = {n: copy for n, copy in every.items() if self._is_openable(n, copy)}
        self._names = sorted(self._openable)
        self._ranks = {name: rank for rank, name in enumerate(self._openable)}

    def _is_openable(self, name: str, copy: Loaded) -> bool:
        if not copy.binary.is_copy:
            return False
        is_the_users = self._context.has_role(name, LibraryRole.DESKTOP)
        return name in self._keep_their_names or not is_the_users

    def opened_by_themselves(self) -> Iterator[Link]:
        """Yield a `Link` for each library to be copied in that may dlopen itself by name."""
        # Each slice of a universal file is a binary of its own.
        copies = {(name, c.binary.image.arch): c for (_, name), c in self._linked.items()}
        for (name, _), copy in copies.items():
            if copy.binary.image.calls_dlopen and names_exactly(copy.binary, name):
                yield _opening(copy, name, copy)

    def named_by(self, binary: SharedObject, text: str) -> Iterator[Link]:
        """Yield a dlopen link to each copied library that the binary's string `text` may name."""
        for name in sorted(DlopenName(text).among(self._names), key=self._ranks.__getitem__):
            # Of two copies with one name, a binary gets the one that it has loaded.
            copy = self._linked.get((binary, name), self._openable[name])
            if copy.binary is binary or (binary, copy.binary) in self._already_opened:
                continue
            if self._is_symlink_to(copy, text):
                yield _opening(Loaded(binary), name, copy, aliases=(text,))
            elif name == text or name in self._keep_their_names or is_sibling(binary, name):
                yield _opening(Loaded(binary), name, copy)

    def _is_symlink_to(self, copy: Loaded, text: str) -> bool:
        return self._context.tree.resolve(f"{copy.directory}/{text}") == copy.binary.path


def _opening(caller: Loaded, name: str, copy: Loaded, aliases: tuple[str, ...] = ()) -> Link:
    candidate = Candidate(copy, Supplier.THIS_MACHINE)
    return Link(caller, name, opened=True, candidate=candidate, aliases=aliases)
