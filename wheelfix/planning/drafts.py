"""Sort the rules' fixes by the binary that they edit, move or copy."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence

from wheelfix.grouping import grouped
from wheelfix.model.binary import Image, Linkage
from wheelfix.model.fixes import (
    AddSearchPaths,
    BinaryFix,
    Bind,
    DropSearchPath,
    Fix,
    Remove,
    Rewrite,
    Ship,
    ShipFiles,
    Unlink,
)
from wheelfix.model.graph import Candidate, Graph, Link, Loaded, Location, SharedObject, Supplier
from wheelfix.model.package import Member
from wheelfix.model.plan import Expectation
from wheelfix.model.report import Route
from wheelfix.planning.draft import Binding, Draft, relative_entry
from wheelfix.planning.placement import Placement
from wheelfix.resolving.context.context import Context


class Drafts:
    """Gathers the rules' fixes by binary, as the input from which a relinker plans its edits.

    It holds one Draft for each CPU of each binary that is to be edited, moved or copied in.
    """

    def __init__(
        self,
        context: Context,
        graph: Graph,
        fixes: Sequence[Fix],
        placement: Placement,
        empty_library: Callable[[Context, Image, Linkage], bytes],
    ) -> None:
        self.empty_library = empty_library
        self.context, self.graph, self.placement = context, graph, placement
        self._fixes = fixes
        self._drafts: dict[tuple[str, str], Draft] = {}
        self._pending: list[tuple[Draft, SharedObject]] = []
        self._expectations: set[Expectation] = set()
        self._removed = {fix.library for fix in fixes if isinstance(fix, Remove)}
        binary_fixes = (fix for fix in (*fixes, *self._rebindings()) if isinstance(fix, BinaryFix))
        fixes_of = grouped(binary_fixes, lambda fix: fix.binary)
        self.include(b for b in context.files.own if b in fixes_of or placement.is_moved(b))
        self._include_shipped()
        # A library to be copied gets its draft, and so its fixes, only once a Bind leads to it.
        # `_apply` therefore appends to this list while the loop runs.
        for draft, binary in self._pending:
            for fix in fixes_of.get(binary, ()):
                self._apply(draft, fix)
        self._replace_symlinked_binaries()

    def _replace_symlinked_binaries(self) -> None:
        """Plan to make real files of the symlinked binaries that load along with an edited one.

        This applies only if some edited file is itself a symlink, as into an installer's cache.
        Where the loader resolves symlinks, $ORIGIN of a binary that stayed a symlink would be in
        that cache, so the binary would go on loading the unedited files there.
        """
        edited = {draft.binary for draft in self}
        if not any(binary.member.real_path for binary in edited):
            return
        for group in self.graph.groups:
            if edited.isdisjoint(group.scope):
                continue
            for binary in group.scope:
                is_own_symlink = binary.in_package and binary.member.real_path
                if is_own_symlink and (binary.is_program or self.context.loader.resolves_symlinks):
                    self._draft(binary, binary.path)
                    self._drafts[binary.path, binary.image.arch].is_written = True

    def redone(self) -> "Drafts":
        """Return new Drafts from the same fixes, for use after the placement has been changed.

        The Mach-O relinker tries again in this way, with shorter paths, when a header is full.
        """
        return Drafts(self.context, self.graph, self._fixes, self.placement, self.empty_library)

    def __iter__(self) -> Iterator[Draft]:
        return iter(self._drafts.values())

    def by_file(self) -> list[list[Draft]]:
        """Return one list of drafts for each output file, sorted by path.

        A list has several drafts if the file is a fat binary, one for each CPU.
        """
        drafts = (self._drafts[key] for key in sorted(self._drafts))
        return list(grouped(drafts, lambda draft: draft.path).values())

    def include(self, binaries: Iterable[SharedObject]) -> None:
        """Add these binaries of the package to those that the relinker may edit.

        Each gets a Draft, unless the repair is to remove it.
        """
        for binary in binaries:
            if binary not in self._removed:
                self._draft(binary, self.placement.final_path(binary))

    def member_for(self, draft: Draft) -> Member:
        """Return the package file that the draft's binary will be written to.

        For one of the package's own binaries, that is the existing Member at the draft's path, if
        there is one. Otherwise it is a new Member.
        """
        members = self.context.contents.members
        if draft.binary.in_package and draft.path in members:
            return members[draft.path]
        return self.new_member(draft.path)

    def new_member(self, path: str) -> Member:
        """Return the entry for a new package file, with mode 755, that is installed at `path`."""
        return Member(self.context.contents.member_name(path), path, mode=0o755)

    def expectations(self) -> frozenset[Expectation]:
        """Return (binary's path, CPU, library's path) for the loads that a repair must ensure.

        Verification refuses a result in which such a binary loads another file in the library's
        place.
        """
        return frozenset((*self._expectations, *self._existing_links()))

    def _existing_links(self) -> Iterator[Expectation]:
        """Yield an Expectation for each working dependency that an edit must not divert.

        These are the package's libraries that a relinked binary already finds by its own search
        paths.
        """
        final_path = self.placement.final_path
        edited = {draft.binary for draft in self if draft.bindings}
        for link in self.graph.links:
            if link.user not in edited or link.opened or link.route is not Route.OWN:
                continue
            if (library := link.library) and library.in_package:
                yield Expectation(final_path(link.user), link.user.image.arch, final_path(library))

    def _rebindings(self) -> Iterator[Bind]:
        """Yield a Bind fix to repoint each binary that needs a renamed or moved library."""
        for link in self.graph.shipped_links:
            if (intended := link.intended) and self.placement.is_moved(intended):
                library = Loaded(intended)
                candidate = Candidate(library, Supplier.INSTALLATION, link.replaced, link.via)
                yield Bind(link._replace(candidate=candidate))

    def _include_shipped(self) -> None:
        """Make drafts for the libraries of --include and the plugins that are to be copied in."""
        for fix in self._fixes:
            if isinstance(fix, Ship):
                self._draft(fix.library.binary, self.placement.path_of(fix.library.binary))
            elif isinstance(fix, ShipFiles):
                self._include_plugins(fix)

    def _include_plugins(self, fix: ShipFiles) -> None:
        for path, plugin in fix.shipment.plugins.items():
            is_the_copy = path == self.placement.copy_path(plugin.binary, path)
            if is_the_copy or not self.context.system.supports_stub_libraries:
                self._draft(plugin.binary, path)

    def _draft(self, binary: SharedObject, path: str) -> None:
        """Register that `binary` is to be written at `path`, and queue the fixes for it.

        A Draft that exists for that path and CPU is reused.
        """
        key = path, binary.image.arch
        if key not in self._drafts:
            is_new = binary.is_copy or self.placement.is_moved(binary)
            self._drafts[key] = Draft(binary, path, self._rebased_paths(binary, path), is_new)
        elif binary.is_copy:
            return
        self._pending.append((self._drafts[key], binary))

    def _rebased_paths(self, binary: SharedObject, path: str) -> list[str]:
        """Return a binary's search paths, rewritten for `path` if it is a command leaving bin/.

        Each $ORIGIN entry of such a command then leads to the same directory as before.
        """
        entries, loader = list(binary.image.linkage.search_paths), self.context.loader
        if binary not in self.placement.scripts:
            return entries
        for index, entry in enumerate(entries):
            intended = loader.expand(entry, binary.directory)
            if intended != entry:
                entries[index] = relative_entry(loader.origin, posixpath.dirname(path), intended)
        return entries

    def _apply(self, draft: Draft, fix: BinaryFix) -> None:
        if isinstance(fix, Bind):
            draft.bindings.append(self._binding(draft, fix))
            # Write the file even if its search paths stay the same: it may have to replace its own
            # symlink, so that $ORIGIN starts there, or have strings to overwrite.
            draft.is_written |= fix.holder.path == draft.binary.member.real_path
            draft.is_written |= draft.binary.path in self.placement.overwrites
        elif isinstance(fix, AddSearchPaths):
            draft.extra_paths += self._extra_paths(draft, fix)
        elif isinstance(fix, Unlink):
            draft.unlinked.add(fix.name)
        elif isinstance(fix, DropSearchPath):
            draft.search_paths = [entry for entry in draft.search_paths if entry != fix.entry]
        elif isinstance(fix, Rewrite):
            draft.is_written = True
        else:
            draft.system_fixes.append(fix)

    def _extra_paths(self, draft: Draft, fix: AddSearchPaths) -> list[tuple[str, str]]:
        """Return (search path, directory that it is relative to) for each directory of the fix.

        The second value is "" for a path that is written just as the fix gives it.
        """
        if not fix.relative:
            return [(directory, "") for directory in fix.directories]
        origin, start = self.context.loader.origin, self._start(draft, fix.holder)
        return [(relative_entry(origin, start, directory), start) for directory in fix.directories]

    def _binding(self, draft: Draft, fix: Bind) -> Binding:
        """Return the final path of the library that `fix` asks for, and the search paths to it.

        Also make a draft for the library if it is to be copied in. Unless it is opened with dlopen,
        add the Expectation that the binary loads that very file after the repair.
        """
        link = fix.link
        if link.provider is None:
            return Binding(link, "", ())
        library, path = link.provider.binary, link.provider.path
        real = self.placement.final_path(library)
        if library.is_copy:
            path = real = self.placement.copy_path(library, draft.path)
            self._draft(library, path)
        elif self.placement.is_moved(library):
            path = real
        if not link.opened:
            requester = link.user.path if fix.ancestor else draft.path
            self._expectations.add(Expectation(requester, library.image.arch, real))
        start = self._start(draft, fix.holder)
        entries = link.via or self._entries(draft, link, start, posixpath.dirname(path))
        return Binding(link, path, entries, start, direct=fix.ancestor is None)

    def _entries(self, draft: Draft, link: Link, start: str, directory: str) -> tuple[str, ...]:
        """Return the search path to write for the needed library in `directory`, in a tuple.

        The path is relative to `start`, but absolute for a library of this machine that stays
        outside the installation. The tuple is empty if --use-system takes the library from a
        directory that the loader searches by default.
        """
        context = self.context
        real = context.tree.resolve(directory) or posixpath.normpath(directory)
        moves_along = real == posixpath.dirname(draft.path) or context.installation.is_inside(real)
        if moves_along or not link.leads_to(Location.SITE):
            return (relative_entry(context.loader.origin, start, real),)
        if link.route is Route.SWAPPED and directory in context.search_order.system:
            # As a search path, the system's directory would come before the site's own directories,
            # such as those that environment modules add.
            return ()
        return (context.tree.tidy(directory),)

    def _start(self, draft: Draft, holder: Loaded) -> str:
        """Return the directory that $ORIGIN will stand for in a binary after the repair.

        `holder` is the binary as it was loaded. If that was through a symlink, and the binary does
        not move, the result is the symlink's directory.
        """
        start, binary = posixpath.dirname(draft.path), holder.binary
        if holder.path == binary.member.real_path:
            return start  # the repaired file replaces the symlink
        if binary.in_package and not self.placement.is_moved(binary):
            return self.context.tree.resolve(holder.directory) or start
        return start
