"""Put each DLL where its entry points will find it, or have the import hook lead them to it."""

import posixpath
from collections.abc import Iterable, Iterator

from wheelfix.errors import UnfixableError
from wheelfix.formats.pe.image import pe
from wheelfix.formats.pe.names import original_name
from wheelfix.grouping import grouped
from wheelfix.model.graph import Link, LoadGroup, SharedObject, loaded_with
from wheelfix.model.group_query import from_links
from wheelfix.model.package import Member
from wheelfix.model.report import Route
from wheelfix.model.sources import Hook
from wheelfix.planning.draft import Draft
from wheelfix.planning.drafts import Drafts
from wheelfix.rules.shared.reachability import is_from_a_project
from wheelfix.systems.windows.dll_locations import Beside, Destination, DllLocations, ViaHook
from wheelfix.systems.windows.fixes import LoadFirst
from wheelfix.systems.windows.loader import is_searched_late, search_flags
from wheelfix.systems.windows.project_dlls import places_of

_MAY_BE_ABSENT = (Route.EXCLUDED, Route.DRIVER, Route.UNVERIFIED)


class Deployment:
    """Decides how each entry point will find its DLLs.

    That is which DLLs to copy where, what the import hook does, and which DLLs to add to a binary's
    import table. One DLL may be needed in several folders, since the search starts at the entry
    point.
    """

    def __init__(self, drafts: Drafts) -> None:
        """Fill in `new_files`, `hooks` and `additions`."""
        self._drafts, self._context = drafts, drafts.context
        self._name_of = drafts.placement.name_of
        self._locations = DllLocations(drafts.context)
        bindings = (binding.link for draft in drafts for binding in draft.bindings)
        self._bound = {(link.user, link.name, link.opened) for link in bindings}
        self._taken = {path.casefold() for path in drafts.context.contents.members}
        self.new_files: dict[str, tuple[SharedObject, Member]] = {}  # by path, in lower case
        self.hooks: dict[str, Hook] = {}
        # For each binary that no hook runs before: the DLLs to add to its imports so that they load
        # with it, each with the ordinal of an export to import.
        self.additions: dict[SharedObject, dict[str, int]] = {}
        self._unmet = from_links(lambda link: self._is_to_be_met(link) or None)
        self._to_be_found = from_links(lambda link: link if self._is_to_be_found(link) else None)
        # For each shared walk and set of hooks: the binaries already handled, and the DLLs already
        # deployed.
        self._served: dict[tuple[int, ViaHook], tuple[set[SharedObject], set[SharedObject]]] = {}
        self._serve_entry_points()
        self._serve_the_included()

    def _serve_entry_points(self) -> None:
        for root, groups in grouped(self._drafts.graph.groups, lambda group: group.root).items():
            if not root.in_package:
                continue
            self._lead_to_projects(root, groups)
            if any(self._has_needs_to_meet(group) for group in groups):
                is_plain = len(groups) == 1 and groups[0].is_shared and not groups[0].opens
                for where in self._locations.of(root):
                    if isinstance(where, ViaHook) and is_plain:
                        self._serve_shared_group(groups[0], where)
                    else:
                        self._serve_process(groups, where)

    def _lead_to_projects(self, root: SharedObject, groups: list[LoadGroup]) -> None:
        """Have the import hook find the DLLs that an entry point needs from other projects."""
        context = self._context
        for group in groups:
            opened = filter(self._is_to_be_found, group.opens)
            for link in (*self._to_be_found.of(group), *opened):
                paths = places_of(context, link)
                is_plugins = link.user is root and root.is_library and not link.optional
                is_forward = link.name not in pe(link.user).linked
                first = _has_narrow_search(link) or is_forward or is_plugins
                hook = Hook(loads=paths[:1] if first else (), provided=paths)
                self._extend_hooks(self._locations.hook_before(root), hook)

    def _has_needs_to_meet(self, group: LoadGroup) -> bool:
        return bool(self._unmet.of(group)) or any(map(self._is_to_be_met, group.opens))

    def _serve_shared_group(self, group: LoadGroup, where: ViaHook) -> None:
        """Have the import hooks of `where` lead to the DLLs that the load group cannot find.

        Binaries are skipped if an earlier group with the same dependency graph has handled them for
        those hooks.
        """
        entry = group.entry
        served, deployed = self._served.setdefault((id(group.needs), where), (set(), set()))
        scope = loaded_with(entry, group.needs, served) or [entry]
        links = (link for binary in scope for link in group.needs[binary])
        self._serve(links, entry, where, deployed, is_plugin=_is_plugin(entry, entry))
        # `_serve` skips the needs of a copy that is not deployed yet, so a later group must visit
        # that copy again.
        served -= {b for b in scope if b.is_copy and b not in deployed}

    def _serve_process(self, groups: list[LoadGroup], where: Destination) -> None:
        """Make findable at `where` the DLLs that an entry point, or a DLL that it opens, lacks."""
        root, deployed = groups[0].root, set[SharedObject]()
        for group in groups:
            entry, links = group.entry, (*group.links, *group.opens)
            if entry is root or entry in deployed:
                self._serve(links, entry, where, deployed, is_plugin=_is_plugin(entry, root))
            elif entry.in_package:
                # The package's own DLL is opened by its path, so its folder may be searched for its
                # dependencies.
                is_apart = isinstance(where, Beside) and not root.is_program
                self._serve(links, entry, Beside(entry) if is_apart else where, deployed, True)

    def _serve_the_included(self) -> None:
        """Make findable the DLLs that are in no binary's import table, with their dependencies.

        Such DLLs come from --include, from calls such as ctypes.CDLL in Python source, and from the
        plugins of --ship.
        """
        linked = {b.link.library for d in self._drafts for b in d.bindings if not b.link.opened}
        settled = linked | {library for library, _ in self.new_files.values()}
        for draft in self._drafts:
            library, destinations = draft.binary, self._redirect_openings(draft)
            is_plugin = library.is_copy and self._is_shipped_plugin(draft.path)
            is_left = library.is_copy and library not in settled
            if not destinations and (is_plugin or is_left):
                destinations = self._locations.of_the_included()
            for where in destinations:
                if is_plugin:
                    self._add_file(library, self._drafts.new_member(draft.path))
                else:
                    can_load = isinstance(where, ViaHook) or not self._why_not_importable(library)
                    self._deploy(library, where, first=can_load and not library.is_program)
                self._serve(self._all_below(library), library, where, {library}, is_plugin)

    def _redirect_openings(self, draft: Draft) -> list[Destination]:
        """Have import hooks give the full path of the draft's DLL to the Python calls that open it.

        A call by the bare name would get any DLL of that name that was loaded earlier. Return a
        list of one destination, the hooks that must preload the DLL, or [] if the draft has no
        LoadFirst fix.
        """
        fixes = [fix for fix in draft.system_fixes if isinstance(fix, LoadFirst)]
        for fix in fixes:
            if name := fix.opened_as:
                path = self._path_for_hook(fix.binary)
                hook = Hook(redirects=((name, (path,)), (name.removesuffix(".dll"), (path,))))
                self._extend_hooks(self._locations.via_hook(fix.site), hook)
        return [self._locations.via_hook(*(fix.site for fix in fixes))] if fixes else []

    def _extend_hooks(self, where: ViaHook, hook: Hook) -> None:
        for site in where.sites:
            self.hooks[site] = self.hooks.get(site, Hook()).joined(hook)

    def _is_shipped_plugin(self, path: str) -> bool:
        return any(path in shipment.plugins for shipment in self._drafts.graph.resources.shipments)

    def _all_below(self, library: SharedObject) -> Iterator[Link]:
        """Yield each dependency of a library and of everything that it loads, breadth first."""
        reached, seen = [library], {library}
        for binary in reached:
            for link in self._drafts.graph.links_by_user.get(binary, ()):
                yield link
                if link.library and link.library not in seen:
                    seen.add(link.library)
                    reached.append(link.library)

    def _is_to_be_met(self, link: Link) -> bool:
        return self._is_bound(link) and not self._is_a_projects(link)

    def _is_to_be_found(self, link: Link) -> bool:
        return self._is_bound(link) and self._is_a_projects(link)

    def _is_bound(self, link: Link) -> bool:
        return link.route.fails and (link.user, link.name, link.opened) in self._bound

    def _is_a_projects(self, link: Link) -> bool:
        return is_from_a_project(self._context, link)

    def _serve(
        self,
        links: Iterable[Link],
        entry: SharedObject,
        where: Destination,
        deployed: set[SharedObject],
        is_plugin: bool,
    ) -> None:
        """Make findable at `where` each DLL in `links` that the loader misses and a fix supplies.

        `entry` is the binary whose load leads to `links`. `deployed` has the DLLs handled so far,
        and is added to. The links of a DLL that the repair copies in are skipped unless that DLL is
        in `deployed`. `is_plugin` says that `entry` may be opened in a way that searches no added
        folder, so an import hook must preload the DLLs that it imports.
        """
        for link in filter(self._is_to_be_met, links):
            user, library = link.user, link.library
            if not library or (user.is_copy and user not in deployed):
                continue
            deployed.add(library)
            first = _has_narrow_search(link)
            if isinstance(where, ViaHook):
                is_forward = link.name not in pe(user).linked
                first = first or is_forward or (is_plugin and user is entry)
            is_there = library.in_package and library.directory == entry.directory
            if first or not is_there or isinstance(where, Beside):
                self._deploy(library, where, first)

    def _deploy(self, library: SharedObject, where: Destination, first: bool) -> None:
        """Make a DLL findable at `where`. With `first`, also have it loaded before it is needed."""
        if isinstance(where, ViaHook):
            path = self._path_for_hook(library)
            paths = [path]
            if first:
                # The hook preloads the DLL before any module, so no module's folder is searched for
                # its dependencies. The hook must add their folders too.
                below = (link.library for link in self._all_below(library) if not link.opened)
                installed = (each for each in below if each and each.in_package)
                paths += map(self._path_for_hook, installed)
            folders = tuple(map(posixpath.dirname, paths))
            self._extend_hooks(where, Hook(loads=(path,) if first else (), folders=folders))
            return
        if library.is_copy or library.directory != where.binary.directory:
            if library.is_module:
                raise UnfixableError(
                    f"imports from the module {library.label}, has no __init__.py above it to "
                    "lead there, and cannot use a second copy",
                    "Move it into that package.",
                    file=where.binary.label,
                )
            self._add_file(library, beside(where.binary, self._name_of(library)))
        # A program's folder is searched in any case.
        if first and not where.binary.is_program:
            self._add_import(where.binary, library)

    def _path_for_hook(self, library: SharedObject) -> str:
        """Return the DLL's full installed path, planning a copy if that is outside site-packages.

        The import hook names only paths within site-packages, since the relative path from there to
        other folders differs between installations.
        """
        if not library.is_copy:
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
        # A file that already has the same hashed name has the same contents, so it is no clash.
        is_hashed = original_name(name) != name.lower()
        if not is_hashed and (key in self._taken or not other.same_code(library)):
            problem = f"is needed as {member.name}, where a different file is"
            raise UnfixableError(problem, "Rename one of the two.", file=library.label)

    def _add_import(self, binary: SharedObject, library: SharedObject) -> None:
        """Add a DLL to a binary's import table, for when no import hook can load that DLL first."""
        if why := self._why_not_importable(library):
            raise UnfixableError(
                f"loads {library.file_name} at run time, and has no __init__.py above it to load "
                f"that first. Nor can it import that DLL, which {why}",
                "Move it into a package.",
                file=binary.label,
            )
        self.additions.setdefault(binary, {})[self._name_of(library)] = min(pe(library).ordinals)

    def _why_not_importable(self, library: SharedObject) -> str:
        """Return why the DLL cannot be added to an import table, such as "exports nothing", or "".

        An import needs an exported ordinal to refer to. It also makes the DLL mandatory, so the DLL
        must need nothing that the user may lack, such as a driver.
        """
        for link in self._all_below(library):
            if link.route in _MAY_BE_ABSENT:
                return f"needs {link.name} from elsewhere"
        return "" if min(pe(library).ordinals, default=1 << 16) < 1 << 16 else "exports nothing"


def _has_narrow_search(link: Link) -> bool:
    """Will the search for this DLL skip add_dll_directory's folders, so that it needs preloading?

    It will for a delay-load, a LoadLibrary call or a late forward, and for an ARM64X or ARM64EC
    file with DependentLoadFlags, which cannot be cleared.
    """
    is_late = link.opened or is_searched_late(link.name, link.requester)
    keeps_its_flags = pe(link.user).is_hybrid and bool(search_flags(link.user))
    return is_late or keeps_its_flags


def _is_plugin(entry: SharedObject, root: SharedObject) -> bool:
    return entry is root and root.is_library


def beside(binary: SharedObject, file_name: str) -> Member:
    """Return a new entry of the package for a file called `file_name`, in the binary's folder."""
    name = posixpath.join(posixpath.dirname(binary.member.name), file_name)
    return Member(name, f"{binary.directory}/{file_name}", mode=0o755)
