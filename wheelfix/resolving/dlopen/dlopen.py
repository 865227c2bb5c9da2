"""Guess which libraries a binary opens at run time, from the names among its strings."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from wheelfix.grouping import grouped
from wheelfix.host.owners import Owners
from wheelfix.model.dlopen_names import DlopenName, Form
from wheelfix.model.graph import Candidate, Found, Link, Loaded, Location, SharedObject, Supplier
from wheelfix.model.report import Route
from wheelfix.names import family
from wheelfix.resolving.context.dlopen_names import is_sibling
from wheelfix.resolving.dlopen.added_paths import in_added_paths
from wheelfix.resolving.dlopen.fragments import named_in_pieces
from wheelfix.resolving.search.included import find_included, is_only_linked
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.resolving.search.resolver import Process, Resolver


class _Target(NamedTuple):
    """A library that a binary is assumed to open with dlopen."""

    library: Loaded
    aliases: tuple[str, ...] = ()  # the other names that lead to the same file
    by_path: bool = False


class Opener:
    """Works out the libraries that each binary opens at run time.

    `unopened` collects the names in each binary's strings that lead to no file.
    """

    def __init__(self, resolver: Resolver) -> None:
        self._resolver, self._context = resolver, resolver.context
        self._targets: dict[tuple[SharedObject, str], list[_Target]] = {}
        self.unopened: dict[SharedObject, tuple[str, ...]] = {}
        self._ranks = {name: rank for rank, name in enumerate(self._context.files.by_file_name)}
        self._listings: dict[str, tuple[list[str], dict[str, list[str]]]] = {}

    def targets(self, caller: Loaded) -> list[_Target]:
        """Return the libraries that a binary is assumed to dlopen, by its strings and --include.

        The libraries in its ELF filter entries count too. The result is cached.
        """
        key = caller.binary, caller.path
        if key not in self._targets:
            self._targets[key] = [*self._named_targets(caller), *self._stated_targets(caller)]
        return self._targets[key]

    def links(self, caller: Loaded, process: Process) -> Iterator[Link]:
        """Yield a `Link` for each library that a binary is assumed to dlopen in this process.

        A library that is neither found nor supplied by a repair is left out.
        """
        for target in self.targets(caller):
            link = self._link(caller, target, process)
            if link.provider:
                yield link._replace(aliases=target.aliases)

    def _link(self, caller: Loaded, target: _Target, process: Process) -> Link:
        library = target.library
        name = self._context.naming.as_needed(posixpath.basename(library.path))
        link = self._resolver.link(caller, name, process, opened=True)
        if target.by_path and not caller.binary.is_copy:
            return Link(caller, name, True, link.attempts, Found(library, Route.OWN))
        if link.route.fails and not link.via:
            is_outside = library.binary.location in (Location.COPY, Location.SITE)
            supplier = Supplier.THIS_MACHINE if is_outside else Supplier.INSTALLATION
            return link._replace(candidate=Candidate(library, supplier, link.replaced), unfit=())
        return link

    def _named_targets(self, caller: Loaded) -> list[_Target]:
        """Return the libraries that a binary's strings name. Unmatched names go in `unopened`.

        Names that the user's system, Python or a driver provides are skipped.
        """
        binary = caller.binary
        targets, unopened = [], []
        in_pieces = map(DlopenName, self._siblings_in_pieces(caller))
        for dlopen_name in (*self._context.dlopen_names.of(binary), *in_pieces):
            if self._context.is_always_provided(dlopen_name.name):
                continue
            if self._context.is_excluded(dlopen_name.name):
                targets += self._excluded_targets(caller, dlopen_name)
                continue
            installed = self._installed(caller, dlopen_name)
            if binary.image.calls_dlopen:
                added = [] if installed else self._added_targets(caller, dlopen_name)
                chosen = added or self._targets_of(caller, dlopen_name, installed)
                targets += chosen
                leads_to_a_file = bool(chosen)
            else:
                # The binary only calls a wrapper of dlopen, which has search rules of its own. So
                # the name gives no target, and is only checked for a file.
                leads_to_a_file = bool(installed)
            if not leads_to_a_file and dlopen_name.form is not Form.DOUBTFUL:
                unopened.append(dlopen_name.name)
        self.unopened[binary] = tuple(dict.fromkeys(unopened))
        return targets

    def _added_targets(self, caller: Loaded, dlopen_name: DlopenName) -> list[_Target]:
        """Return the libraries in an --add-rpath directory that match a dlopen name.

        The user named the directory, so any match is a safe guess.
        """
        binary = caller.binary
        if not binary.shipped or not binary.image.calls_dlopen:
            return []
        added = in_added_paths(self._context, caller, dlopen_name)
        return self._one_for_each_file(binary, dlopen_name.name, added.libraries) if added else []

    def _excluded_targets(self, caller: Loaded, dlopen_name: DlopenName) -> list[_Target]:
        """Return the libraries in --add-rpath directories that match an excluded dlopen name.

        If none matches but one of those directories does not exist on this machine, the user's
        machine is trusted to have the library there, and the result is a placeholder for it.
        """
        if not caller.binary.shipped or not caller.binary.image.calls_dlopen:
            return []
        if added := self._added_targets(caller, dlopen_name):
            return added
        promised = Lookup(self._context, dlopen_name.name, caller).promised_in_added_path()
        return [_Target(promised.library)] if promised else []

    def _targets_of(
        self, caller: Loaded, dlopen_name: DlopenName, installed: list[Loaded]
    ) -> list[_Target]:
        targets = []
        candidates = installed or self._outside(caller, dlopen_name)
        candidates = [c for c in candidates if not self._context.is_excluded_where_found(c)]
        for target in self._one_for_each_file(caller.binary, dlopen_name.name, candidates):
            # A name that follows a slash is opened by a path, with no search. Assume that the path
            # leads to the library only if that is installed or lies beside the caller.
            is_there = bool(installed) or target.library.directory == caller.directory
            targets.append(target._replace(by_path=dlopen_name.by_path and is_there))
        return targets

    def _stated_targets(self, caller: Loaded) -> Iterator[_Target]:
        """Yield the libraries that a binary's ELF filter entries or --include name.

        Only a binary that will be in the repaired package has any, and --include applies only if it
        calls dlopen.
        """
        binary, image = caller.binary, caller.binary.image
        if not binary.shipped:
            return
        included = self._context.options.include if image.calls_dlopen else ()
        included = tuple(n for n in included if not is_only_linked(self._context, n, binary))
        for name in (*image.filtees, *included):
            found = find_included(self._context, name, caller)
            if found and found.binary is not binary:
                yield _Target(found)
            elif name in image.filtees and not self._context.platform.provides(name):
                self.unopened[binary] += (name,)

    def _siblings_in_pieces(self, caller: Loaded) -> list[str]:
        """Return the names of libraries beside `caller` that it holds only as split-up strings.

        Only names with the caller's stem are tried, and only if the caller is to be copied.
        """
        context, binary, image = self._context, caller.binary, caller.binary.image
        if not binary.is_copy or not image.opens_named_libraries:
            return []
        known = [
            binary.file_name,
            image.linkage.name or "",
            *image.linkage.needed,
            *(dlopen_name.path for dlopen_name in image.dlopen_names),
        ]
        beside = filter(context.naming.is_library, context.tree.names_in(caller.directory))
        siblings = (name for name in beside if is_sibling(binary, name))
        unnamed = (name for name in siblings if not context.dlopen_names.may_name(binary, name))
        return named_in_pieces(binary, unnamed, known)

    def _installed(self, caller: Loaded, dlopen_name: DlopenName) -> list[Loaded]:
        """Return the libraries in the package, or those beside it, that a dlopen name may mean."""
        name = dlopen_name.name
        # A name with the caller's own stem may match any installed library. Any other name must
        # have no placeholder, come from a shipped binary, and match a file of the package.
        is_safe = is_sibling(caller.binary, name)
        if not is_safe and ("%" in name or not caller.binary.shipped):
            return []
        libraries = []
        matches = dlopen_name.among(self._context.files.file_names)
        with_its_stem = (each for each in matches if family(each) == family(name))
        for file_name in sorted(with_its_stem, key=self._ranks.__getitem__):
            found = Lookup(self._context, file_name, caller).installed()
            if found and (is_safe or found.binary.in_package):
                libraries.append(found)
        return libraries

    def _outside(self, caller: Loaded, dlopen_name: DlopenName) -> list[Loaded]:
        """Return the libraries on this machine that match a dlopen name with the caller's stem.

        An example is libcudnn_ops.so.9 for libcudnn.so.9. The caller's own folder is searched if
        the caller is a library from this machine. The folders that the user offered, as by
        --lib-path, come next if the caller will be in the repaired package, except for a conda
        package. Only the first folder with a match is used.
        """
        binary = caller.binary
        if not is_sibling(binary, dlopen_name.name) or binary.location is Location.COMPANION:
            return []
        directories: list[str] = []
        if not binary.in_package:
            directories += (caller.directory, binary.directory)
        if binary.shipped and not self._context.traits.shares_prefix:
            directories += self._context.search_order.offered
        for directory in directories:
            if found := list(self._matches_in(directory, caller, dlopen_name)):
                owners = self._context.binary_cache.host_cache.owners
                is_a_pattern = "%s" in dlopen_name.name
                return _from_same_package(binary, found, owners) if is_a_pattern else found
        return []

    def _matches_in(
        self, directory: str, caller: Loaded, dlopen_name: DlopenName
    ) -> Iterator[Loaded]:
        context = self._context
        lookup = Lookup(context, dlopen_name.name, caller)
        for file_name in self._files_like(dlopen_name, directory):
            name, path = context.naming.as_needed(file_name), f"{directory}/{file_name}"
            if not context.is_driver(name) and not context.is_uncopyable(name):
                yield from lookup.fitting([path], lookup.location)

    def _files_like(self, dlopen_name: DlopenName, directory: str) -> list[str]:
        if directory not in self._listings:
            files = grouped(self._context.tree.names_in(directory), self._context.naming.as_needed)
            self._listings[directory] = sorted(files), files
        names, files = self._listings[directory]
        return sorted(file_name for name in dlopen_name.among(names) for file_name in files[name])

    def _one_for_each_file(
        self, caller: SharedObject, name: str, candidates: list[Loaded]
    ) -> list[_Target]:
        """Turn the matches for the dlopen name `name` into one target for each distinct file."""
        names_of: dict[SharedObject, dict[str, Loaded]] = {}
        for found in candidates:
            if found.binary is not caller:
                names_of.setdefault(found.binary, {})[posixpath.basename(found.path)] = found
        # Where two major versions are installed side by side, prefer the one that the name spells
        # exactly, or that has the caller's major version.
        major = self._major(caller)
        fitting = [b for b in names_of if name in names_of[b] or self._major(b) == major]
        return [self._by_best_name(b, name, names_of[b]) for b in fitting or names_of]

    def _by_best_name(self, library: SharedObject, asked: str, names: dict[str, Loaded]) -> _Target:
        # The caller may append a version to a name that has none, such as libx.so. Such a name
        # could end up as any of `names`, so all of them are kept.
        is_whole = not asked.endswith(self._context.naming.suffixes)
        if asked in names and is_whole:
            return _Target(names[asked])
        soname = library.image.linkage.name
        best = soname if soname and soname in names else min(names, key=len)
        return _Target(names[best], aliases=tuple(name for name in names if name != best))

    def _major(self, binary: SharedObject) -> tuple[int, ...]:
        return self._context.naming.version(binary.image.linkage.name or binary.file_name)[:1]


def _from_same_package(caller: SharedObject, targets: list[Loaded], known: Owners) -> list[Loaded]:
    """Return `targets`, less those that belong to a different system package than `caller` does.

    This is for a dlopen name with a %s, which may also match any vendor's driver. Such a driver
    must not be copied. Nothing is dropped if no system package owns `caller`.
    """
    owners = known.of([caller.path, *(target.binary.path for target in targets)])
    if not (ours := owners.get(caller.path)):
        return targets
    return [target for target in targets if owners.get(target.binary.path, ours) == ours]
