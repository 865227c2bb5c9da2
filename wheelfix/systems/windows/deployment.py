"""Put each DLL where its entry points will find it, or have them led to it."""

import posixpath
from collections.abc import Callable, Iterable, Iterator

from wheelfix.errors import UnfixableError
from wheelfix.formats.pe.image import pe
from wheelfix.formats.pe.names import original_name
from wheelfix.model.binary import Role
from wheelfix.model.graph import Link, LoadGroup, Location, SharedObject, loaded_with
from wheelfix.model.group_query import from_links
from wheelfix.model.package import Member
from wheelfix.model.report import Route
from wheelfix.model.sources import Hook
from wheelfix.planning.drafts import Drafts
from wheelfix.rules.shared.rule import grouped
from wheelfix.systems.windows.dll_locations import Beside, DllLocations, Home, Hooked
from wheelfix.systems.windows.fixes import LoadFirst
from wheelfix.systems.windows.loader import is_searched_late, search_flags

_INSTALLED = (Location.PACKAGE, Location.COMPANION)
_MAY_BE_ABSENT = (Route.EXCLUDED, Route.DRIVER, Route.UNVERIFIED)


class Deployment:
    """One DLL may be needed in several places: the search starts at the entry point."""

    def __init__(self, drafts: Drafts, name_of: Callable[[SharedObject], str]) -> None:
        """`name_of` gives the file name that a library is to have."""
        self._drafts, self._context, self._name_of = drafts, drafts.context, name_of
        self._homes = DllLocations(drafts.context)
        bindings = (binding.link for draft in drafts for binding in draft.bindings)
        self._bound = {(link.user, link.name, link.opened) for link in bindings}
        self._links_of = grouped(drafts.graph.links, lambda link: link.user)
        self._taken = {path.casefold() for path in drafts.context.contents.members}
        self.new_files: dict[str, tuple[SharedObject, Member]] = {}  # by path, in lower case
        self.hooks: dict[str, Hook] = {}
        # For a binary that no hook serves: the DLLs that it is to load along with itself.
        self.additions: dict[SharedObject, dict[str, int]] = {}
        self._unmet = from_links(lambda link: self._is_to_be_met(link) or None)
        # For groups with the same needs and home: the binaries served, and the libraries brought.
        self._served: dict[tuple[int, Hooked], tuple[set[SharedObject], set[SharedObject]]] = {}
        self._serve_entry_points()
        self._serve_the_included()

    def _serve_entry_points(self) -> None:
        for root, groups in grouped(self._drafts.graph.groups, lambda group: group.root).items():
            if root.location is not Location.PACKAGE:
                continue
            if any(self._has_needs_to_meet(group) for group in groups):
                is_plain = len(groups) == 1 and groups[0].is_shared and not groups[0].opens
                for home in self._homes.of(root):
                    if isinstance(home, Hooked) and is_plain:
                        self._serve_the_rest(groups[0], home)
                    else:
                        self._serve_process(groups, home)

    def _has_needs_to_meet(self, group: LoadGroup) -> bool:
        return bool(self._unmet.of(group)) or any(map(self._is_to_be_met, group.opens))

    def _serve_the_rest(self, group: LoadGroup, home: Hooked) -> None:
        """Pass over what has been served for another entry point in the same folder."""
        entry = group.entry
        served, brought = self._served.setdefault((id(group.needs), home), (set(), set()))
        scope = loaded_with(entry, group.needs, served) or [entry]
        links = (link for binary in scope for link in group.needs[binary])
        self._serve(links, entry, home, brought, is_plugin=_is_plugin(entry, entry))
        # A copy's needs are met only once something has brought it.
        served -= {copy for copy in scope if copy.location is Location.COPY and copy not in brought}

    def _serve_process(self, groups: list[LoadGroup], home: Home) -> None:
        root, brought = groups[0].root, set[SharedObject]()
        for group in groups:
            entry, links = group.entry, (*group.links, *group.opens)
            if entry is root or entry in brought:
                self._serve(links, entry, home, brought, is_plugin=_is_plugin(entry, root))
            elif entry.location is Location.PACKAGE:
                # It is opened by its path, and its own folder may be searched.
                is_apart = isinstance(home, Beside) and root.image.role is not Role.EXECUTABLE
                self._serve(links, entry, Beside(entry) if is_apart else home, brought, True)

    def _serve_the_included(self) -> None:
        """Also the plugins of --ship, whose places are settled."""
        placed = {library for library, _ in self.new_files.values()}
        linked = {b.link.library for d in self._drafts for b in d.bindings if not b.link.opened}
        for draft in self._drafts:
            library = draft.binary
            openings = [fix for fix in draft.system_fixes if isinstance(fix, LoadFirst)]
            for opening in openings:
                if opening.opened_as:
                    self._redirect(opening)
            sites = [opening.site for opening in openings]
            homes: list[Home] = [self._homes.hooked(*sites)] if sites else []
            is_plugin = library.location is Location.COPY and self._is_shipped_plugin(draft.path)
            is_left = library.location is Location.COPY and library not in placed | linked
            if not homes and (is_plugin or is_left):
                homes = self._homes.of_the_included()
            for home in homes:
                if is_plugin:
                    self._add_file(library, self._drafts.new_member(draft.path))
                else:
                    can_be_first = isinstance(home, Hooked) or not self._why_not_along(library)
                    is_program = library.image.role is Role.EXECUTABLE
                    self._bring(library, home, first=can_be_first and not is_program)
                self._serve(self._all_below(library), library, home, {library}, is_plugin)

    def _redirect(self, fix: LoadFirst) -> None:
        """By its name, the call would get any DLL of that name that was loaded earlier."""
        name, path = fix.opened_as, self._within_a_hooks_reach(fix.binary)
        hook = Hook(redirects=((name, (path,)), (name.removesuffix(".dll"), (path,))))
        for site in self._homes.hooked(fix.site).sites:
            self.hooks[site] = self.hooks.get(site, Hook()).joined(hook)

    def _is_shipped_plugin(self, path: str) -> bool:
        return any(path in shipment.plugins for shipment in self._drafts.graph.resources.shipments)

    def _all_below(self, library: SharedObject) -> Iterator[Link]:
        reached, seen = [library], {library}
        for binary in reached:
            for link in self._links_of.get(binary, ()):
                yield link
                if link.library and link.library not in seen:
                    seen.add(link.library)
                    reached.append(link.library)

    def _is_to_be_met(self, link: Link) -> bool:
        return link.route.fails and (link.user, link.name, link.opened) in self._bound

    def _serve(
        self,
        links: Iterable[Link],
        entry: SharedObject,
        home: Home,
        brought: set[SharedObject],
        is_plugin: bool,
    ) -> None:
        """A plugin may be opened in a way that searches no added folder."""
        for link in filter(self._is_to_be_met, links):
            user, library = link.user, link.library
            if not library or (user.location is Location.COPY and user not in brought):
                continue
            brought.add(library)
            is_late = link.opened or is_searched_late(link.name, link.requester)
            keeps_its_flags = pe(user).is_hybrid and bool(search_flags(user))
            first = is_late or keeps_its_flags
            if isinstance(home, Hooked):
                is_forward = link.name not in pe(user).linked
                first = first or is_forward or (is_plugin and user is entry)
            is_there = library.location is Location.PACKAGE and library.directory == entry.directory
            if first or not is_there or isinstance(home, Beside):
                self._bring(library, home, first)

    def _bring(self, library: SharedObject, home: Home, first: bool) -> None:
        """With `first`, it must be loaded before it is asked for."""
        if isinstance(home, Hooked):
            path = self._within_a_hooks_reach(library)
            paths = [path]
            if first:
                # It is loaded before any module is, so no module's folder is searched for it.
                below = (link.library for link in self._all_below(library) if not link.opened)
                installed = (each for each in below if each and each.location in _INSTALLED)
                paths += map(self._within_a_hooks_reach, installed)
            folders = tuple(map(posixpath.dirname, paths))
            hook = Hook(loads=(path,) if first else (), folders=folders)
            for site in home.sites:
                self.hooks[site] = self.hooks.get(site, Hook()).joined(hook)
            return
        if library.location is Location.COPY or library.directory != home.binary.directory:
            if library.image.role is Role.EXTENSION:
                raise UnfixableError(
                    f"imports from the module {library.label}, has no __init__.py above it to "
                    "lead there, and cannot use a second copy",
                    "Move it into that package.",
                    file=home.binary.label,
                )
            self._add_file(library, beside(home.binary, self._name_of(library)))
        # A program's folder is searched in any case.
        if first and home.binary.image.role is not Role.EXECUTABLE:
            self._load_along(home.binary, library)

    def _within_a_hooks_reach(self, library: SharedObject) -> str:
        """The way from site-packages to anywhere else differs between installations."""
        if library.location is not Location.COPY:
            path = self._drafts.placement.final_path(library)
            if self._context.contents.in_site_packages(path):
                return path
        folder = self._context.copies_directory(bool(self._context.contents.site_packages))
        path = f"{folder}/{self._name_of(library)}"
        self._add_file(library, self._drafts.new_member(path))
        return path

    def _add_file(self, library: SharedObject, member: Member) -> None:
        if not library.shipped:
            problem = f"is in another package, and nothing can lead the loader from {member.name}"
            remedy = (
                "Copy it in with --lib-path in place of --with, or leave it out with --exclude."
            )
            raise UnfixableError(f"{problem} to it", remedy, file=library.label)
        key, name = member.path.casefold(), posixpath.basename(member.path)
        other, _ = self.new_files.setdefault(key, (library, member))
        # Under a hashed name, whatever is there is the same.
        is_hashed = original_name(name) != name.lower()
        if not is_hashed and (key in self._taken or not other.same_code(library)):
            problem = f"is needed as {member.name}, where a different file is"
            raise UnfixableError(problem, "Rename one of the two.", file=library.label)

    def _load_along(self, binary: SharedObject, library: SharedObject) -> None:
        """With no hook to load a DLL first, the binary gets an import of it."""
        if why := self._why_not_along(library):
            raise UnfixableError(
                f"loads {library.file_name} at run time, and has no __init__.py above it to load "
                f"that first. Nor can it import that DLL, which {why}",
                "Move it into a package.",
                file=binary.label,
            )
        self.additions.setdefault(binary, {})[self._name_of(library)] = min(pe(library).ordinals)

    def _why_not_along(self, library: SharedObject) -> str:
        for link in self._all_below(library):
            if link.route in _MAY_BE_ABSENT:
                return f"needs {link.name} from elsewhere"
        return "" if min(pe(library).ordinals, default=1 << 16) < 1 << 16 else "exports nothing"


def _is_plugin(entry: SharedObject, root: SharedObject) -> bool:
    return entry is root and root.image.role is Role.LIBRARY


def beside(binary: SharedObject, file_name: str) -> Member:
    """Named after its neighbour, so that it is installed by the same scheme."""
    name = posixpath.join(posixpath.dirname(binary.member.name), file_name)
    return Member(name, f"{binary.directory}/{file_name}", mode=0o755)
