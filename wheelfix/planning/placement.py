"""Where each binary goes: copies into a folder of their own, and moves within the package."""

import hashlib
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from wheelfix.errors import UnfixableError
from wheelfix.model.fixes import Bind, Fix, Launch, Rename, ShipFiles, Symlink
from wheelfix.model.graph import Graph, Location, SharedObject
from wheelfix.model.resources import Overwrite
from wheelfix.names import normalise_project, with_hash
from wheelfix.planning.fingerprints import Fingerprints
from wheelfix.planning.plain_names import PlainNames
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under
from wheelfix.resolving.walk.own_names import (
    can_be_needed_by_path,
    has_a_sure_namesake,
    is_named_in_a_binary,
    may_open_its_libraries,
    newly_reached,
    why_it_keeps_its_name,
)
from wheelfix.rules.shared.hook_sites import outermost_init, programs_directory


class Placement:
    def __init__(
        self, context: Context, graph: Graph, fixes: Sequence[Fix], digests: Mapping[str, str]
    ) -> None:
        self._context, self._contents, self._digests = context, context.contents, digests
        self._below: dict[SharedObject, list[tuple[str, SharedObject]]] = {}
        for link in graph.links:
            if (library := link.meant) and library.shipped and not link.opened:
                self._below.setdefault(link.user, []).append((link.name, library))
        self._fingerprints = Fingerprints(self._below, self._digest)
        self._taken: dict[str, SharedObject] = {}
        # These are by the path that a library has now.
        self._hashed_names: dict[str, str] = {}
        plain = PlainNames(context, graph, fixes, self._below, self._own_digest)
        self._kept_names, self._kept_sonames = plain.file_names, plain.sonames
        self._private_sonames = plain.private_sonames
        self.overwrites: dict[str, dict[str, set[Overwrite]]] = {}  # and then by CPU
        self._preferred: dict[str, str] = {}
        self._merged: dict[str, str] = {}  # identical copies that become symlinks
        self._salt = ""
        self.moved: dict[str, str] = {}
        self.scripts: list[SharedObject] = []  # those that move, and leave a launcher
        self.forwarded: list[SharedObject] = []  # those that are renamed, and leave a forwarder
        # These change the hashes, so they come before any name is chosen.
        for binary, overwrite in plain.overwrites:
            self._overwrite(binary, [overwrite])
        for shipment in (fix.shipment for fix in fixes if isinstance(fix, ShipFiles)):
            for binary, overwrites in shipment.readers.binaries.items():
                self._overwrite(binary, overwrites)
        for fix in fixes:
            self._note(fix)
        bound = (fix.link for fix in fixes if isinstance(fix, Bind))
        for library in newly_reached(context, graph, bound):
            if not why_it_keeps_its_name(context, library):
                self._rename(library)
            elif can_be_needed_by_path(context, library) and not self.is_moved(library):
                self.moved[library.path] = library.path
                self._kept_sonames.add(library.path)

    def _note(self, fix: Fix) -> None:
        if isinstance(fix, ShipFiles):
            self._note_plugins(fix)
        elif isinstance(fix, Launch):
            self._make_way_for_a_launcher(fix.program)
        elif isinstance(fix, Rename):
            self._rename(fix.library, fix.is_only_linked)
        elif isinstance(fix, Symlink) and fix.path in self._contents.members:
            self._merged[fix.path] = fix.target
        elif isinstance(fix, Bind) and (library := fix.link.library):
            is_copy = library.location is Location.COPY
            if is_copy or self._contents.in_site_packages(library.path):
                self._move_if_a_script(fix.binary)

    def _rename(self, library: SharedObject, is_only_linked: bool = False) -> None:
        context = self._context
        if self.is_moved(library):
            return
        if not context.naming.hashes_copies:
            self.moved[library.path] = library.path  # only the name inside it has to change
            return
        self.moved[library.path] = f"{library.directory}/{self._hashed(library)}"
        if is_only_linked:
            return
        if self._may_be_opened or is_named_in_a_binary(context, library):
            self.forwarded.append(library)
        # RTLD_NOLOAD finds it only by its SONAME.
        if is_named_in_a_binary(context, library) and not has_a_sure_namesake(context, library):
            self._kept_sonames.add(library.path)

    @cached_property
    def _may_be_opened(self) -> bool:
        return may_open_its_libraries(self._context)

    def _note_plugins(self, fix: ShipFiles) -> None:
        """One with several names gets the shortest, which is the one that is searched for."""
        for path in sorted(fix.shipment.plugins, key=len):
            plugin = fix.shipment.plugins[path].binary
            self._preferred.setdefault(plugin.path, path)
            self._kept_names.setdefault(plugin.path, posixpath.basename(path))

    def _overwrite(self, binary: SharedObject, overwrites: Iterable[Overwrite]) -> None:
        self.overwrites.setdefault(binary.path, {}).setdefault(binary.image.arch, set()).update(
            overwrites
        )

    def _make_way_for_a_launcher(self, program: SharedObject) -> None:
        name = self._context.naming.launched_name(program.file_name)
        if name != program.file_name:
            self.moved[program.path] = f"{program.directory}/{name}"
        self._move_if_a_script(program)

    def _move_if_a_script(self, binary: SharedObject) -> None:
        """No relative path leads from bin/ to site-packages in every installation."""
        contents = self._contents
        name = contents.script_name(binary.member)
        if not name or not self._context.loader.has_search_paths:
            return
        if binary.location is Location.PACKAGE and not self.is_moved(binary):
            self.moved[binary.path] = f"{programs_directory(contents)}/{name}"
            self.scripts.append(binary)

    def keeps_install_name(self, library: SharedObject) -> bool:
        return self.is_needed_by_path(library) and library.path in self._kept_sonames

    def is_needed_by_path(self, library: SharedObject) -> bool:
        """It keeps its file name, and only its path can tell it from a namesake."""
        return self.moved.get(library.path) == library.path

    def is_moved(self, binary: SharedObject) -> bool:
        return binary.path in self.moved

    def final_path(self, binary: SharedObject) -> str:
        """Of a binary that is not a copy."""
        return self.moved.get(binary.path) or self._merged.get(binary.path) or binary.path

    def path_of(self, library: SharedObject) -> str:
        """Where a library or its copy will be, for a user in site-packages."""
        if library.location is Location.COPY:
            return self.copy_path(library, f"{self._contents.site_packages}/.")
        return self.final_path(library)

    def prefer(self, copy: SharedObject, path: str) -> None:
        """Put a copy there instead of in the usual folder, if the path is free."""
        others = [taken for source, taken in self._preferred.items() if source != copy.path]
        if not self._is_member(path) and path not in others:
            self._preferred[copy.path] = path

    def copy_path(self, library: SharedObject, user: str) -> str:
        """Where to copy a library, given the final path of a binary that needs it."""
        if library.path in self._preferred:
            return self._preferred[library.path]
        home = self._context.copies_directory(self._contents.in_site_packages(user))
        kept_name = self._kept_names.get(library.path)
        if kept_name or not self._context.naming.hashes_copies:
            path = f"{home}/{kept_name or library.file_name}"
            if self._claim(path, library):
                return path
        if kept_name:
            raise UnfixableError(
                f"must keep the name {kept_name}, which a different library has too",
                "Build against one of them, or leave one out with --exclude.",
                file=library.label,
            )
        return f"{home}/{self._hashed(library)}"

    def _claim(self, path: str, library: SharedObject) -> bool:
        first = self._taken.setdefault(self._context.naming.on_disk(path), library)
        return not self._is_member(path) and self._digest(first) == self._digest(library)

    @cached_property
    def _members(self) -> set[str]:
        return set(map(self._context.naming.on_disk, self._contents.members))

    def _is_member(self, path: str) -> bool:
        return self._context.naming.on_disk(path) in self._members

    def _own_digest(self, binary: SharedObject) -> str:
        return binary.member.sha256 or self._digests.get(binary.path, "")

    def _digest(self, binary: SharedObject) -> str:
        """Its private names make it unlike any other copy."""
        digest = self._own_digest(binary)
        names = {o.new for each in self.overwrites.get(binary.path, {}).values() for o in each}
        return " ".join((digest, *sorted(names), self.private_soname(binary))).rstrip()

    def fingerprint(self, library: SharedObject) -> str:
        fingerprint = self._fingerprints.of(library)
        if self._salt and library.location is Location.COPY:
            return hashlib.sha256(f"{self._salt} {fingerprint}".encode()).hexdigest()
        return fingerprint

    def name_copies_for_this_project(self) -> None:
        """All of them, so that none is served by another wheel's while its own needs are not."""
        self._salt = normalise_project(self._contents.project)
        self._hashed_names.clear()

    def is_in_a_shared_folder(self, path: str) -> bool:
        """Could another wheel install a file at this path, and remove it when it goes?"""
        contents = self._contents
        if not contents.site_packages or is_under(path, self._context.copies_directory(True)):
            return False
        return not outermost_init(contents, path)

    def _hashed(self, library: SharedObject) -> str:
        if library.path not in self._hashed_names:
            name = with_hash(library.file_name, self.fingerprint(library))
            self._hashed_names[library.path] = name
        return self._hashed_names[library.path]

    def keep_name(self, copy: SharedObject, name: str) -> None:
        self._kept_names.setdefault(copy.path, name)

    def keeps_name(self, library: SharedObject) -> bool:
        return library.path in self._kept_names

    def keeps_soname(self, library: SharedObject) -> bool:
        return self.keeps_name(library) or library.path in self._kept_sonames

    def private_soname(self, copy: SharedObject) -> str:
        """The name that its openers are given for it; or empty."""
        return self._private_sonames.get(copy.path, "")
