"""Decide where each binary goes: the paths and names of copies, and the moves within a package."""

import hashlib
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from wheelfix.errors import UnfixableError
from wheelfix.model.fixes import Bind, Fix, Launch, Rename, ShipFiles, Symlink
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.model.resources import Overwrite
from wheelfix.names import normalise_project, with_hash
from wheelfix.planning.fingerprints import Fingerprints
from wheelfix.planning.plain_names import PlainNames
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under
from wheelfix.resolving.walk.unique_names import (
    can_be_needed_by_path,
    clashes_with_system_name,
    is_named_in_a_binary,
    may_open_its_libraries,
    newly_reached,
    why_it_keeps_its_name,
)
from wheelfix.rules.shared.hook_sites import outermost_init, programs_directory


class Placement:
    """The final path and names of each binary that a repair copies, moves or renames."""

    def __init__(
        self, context: Context, graph: Graph, fixes: Sequence[Fix], digests: Mapping[str, str]
    ) -> None:
        self._context, self._contents, self._digests = context, context.contents, digests
        below = _shipped_dependencies(graph)
        self._fingerprints = Fingerprints(below, self._digest)
        self._taken: dict[str, SharedObject] = {}
        # The rest are keyed by the path that a library has before the repair.
        self._hashed_names: dict[str, str] = {}
        plain = PlainNames(context, graph, fixes, below, self._own_digest)
        self._kept_names, self._kept_sonames = plain.file_names, plain.sonames
        self._private_sonames = plain.private_sonames
        # Overwrites change the hashes, so they are collected before any name is chosen.
        readers = (fix.shipment.readers.binaries for fix in fixes if isinstance(fix, ShipFiles))
        self.overwrites = _by_path_and_arch((*plain.overwrites, *readers))
        self._preferred: dict[str, str] = {}
        self._merged: dict[str, str] = {}  # identical copies that become symlinks
        self._salt = ""
        self.moved: dict[str, str] = {}
        self.scripts: list[SharedObject] = []  # commands that move, and leave a launcher
        self.forwarded: list[SharedObject] = []  # renamed libraries that leave a forwarder
        for fix in fixes:
            self._apply(fix)
        bound = (fix.link for fix in fixes if isinstance(fix, Bind))
        for library in newly_reached(context, graph, bound):
            if not why_it_keeps_its_name(context, library):
                self._rename(library)
            elif can_be_needed_by_path(context, library) and not self.is_moved(library):
                self.moved[library.path] = library.path
                self._kept_sonames.add(library.path)

    def _apply(self, fix: Fix) -> None:
        if isinstance(fix, ShipFiles):
            self._place_plugins(fix)
        elif isinstance(fix, Launch):
            self._make_way_for_a_launcher(fix.program)
        elif isinstance(fix, Rename):
            self._rename(fix.library, fix.is_only_linked)
        elif isinstance(fix, Symlink) and fix.path in self._contents.members:
            self._merged[fix.path] = fix.target
        elif isinstance(fix, Bind) and (library := fix.link.library):
            is_in_site_packages = self._contents.in_site_packages(library.path)
            if library.is_copy or is_in_site_packages:
                self._move_if_a_script(fix.binary)

    def _rename(self, library: SharedObject, is_only_linked: bool = False) -> None:
        """Give a library of the package a hashed name, and keep the old one usable by dlopen."""
        context = self._context
        if self.is_moved(library):
            return
        if not context.naming.hashes_copies:
            self.moved[library.path] = library.path  # only the name inside it has to change
            return
        self.moved[library.path] = f"{library.directory}/{self._hashed(library)}"
        if is_only_linked:
            return
        is_named = is_named_in_a_binary(context, library)
        if self._may_be_opened or is_named:
            self.forwarded.append(library)
        # RTLD_NOLOAD finds it only by its SONAME.
        if is_named and not clashes_with_system_name(context, library):
            self._kept_sonames.add(library.path)

    @cached_property
    def _may_be_opened(self) -> bool:
        return may_open_its_libraries(self._context)

    def _place_plugins(self, fix: ShipFiles) -> None:
        """Put each plugin's copy at its shortest path, which is the name that is searched for."""
        for path in sorted(fix.shipment.plugins, key=len):
            plugin = fix.shipment.plugins[path].binary
            self._preferred.setdefault(plugin.path, path)
            self._kept_names.setdefault(plugin.path, posixpath.basename(path))

    def _make_way_for_a_launcher(self, program: SharedObject) -> None:
        name = self._context.naming.launched_name(program.file_name)
        if name != program.file_name:
            self.moved[program.path] = f"{program.directory}/{name}"
        self._move_if_a_script(program)

    def _move_if_a_script(self, binary: SharedObject) -> None:
        """Move a command from bin/ into site-packages, leaving a launcher.

        No relative search path leads from bin/ to site-packages in every installation.
        """
        contents = self._contents
        name = contents.script_name(binary.member)
        if not name or not self._context.loader.has_search_paths:
            return
        if binary.in_package and not self.is_moved(binary):
            self.moved[binary.path] = f"{programs_directory(contents)}/{name}"
            self.scripts.append(binary)

    def keeps_install_name(self, library: SharedObject) -> bool:
        """Is the library needed by its path, and still to keep the name in its header?"""
        return self.is_needed_by_path(library) and library.path in self._kept_sonames

    def is_needed_by_path(self, library: SharedObject) -> bool:
        """Does the library keep its file name, so that its users must name it by its path?"""
        return self.moved.get(library.path) == library.path

    def is_moved(self, binary: SharedObject) -> bool:
        """Is this binary of the package moved or renamed, if only in its header?"""
        return binary.path in self.moved

    def final_path(self, binary: SharedObject) -> str:
        """Return the path after the repair of a binary that is not a copy."""
        return self.moved.get(binary.path) or self._merged.get(binary.path) or binary.path

    def path_of(self, library: SharedObject) -> str:
        """Return the final path of a library, or of its copy for a binary in site-packages."""
        if library.is_copy:
            return self.copy_path(library, f"{self._contents.site_packages}/.")
        return self.final_path(library)

    def prefer(self, copy: SharedObject, path: str) -> None:
        """Put a copy at this path instead of in the usual folder, if the path is free."""
        others = [taken for source, taken in self._preferred.items() if source != copy.path]
        if not self._is_member(path) and path not in others:
            self._preferred[copy.path] = path

    def copy_path(self, library: SharedObject, user: str) -> str:
        """Return where to copy a library, given the final path of a binary that needs it."""
        if library.path in self._preferred:
            return self._preferred[library.path]
        folder = self._context.copies_directory(self._contents.in_site_packages(user))
        kept_name = self._kept_names.get(library.path)
        if kept_name or not self._context.naming.hashes_copies:
            path = f"{folder}/{kept_name or library.file_name}"
            if self._claim(path, library):
                return path
        if kept_name:
            raise UnfixableError(
                f"must keep the name {kept_name}, which a different library has too",
                "Build against one of them, or leave one out with --exclude.",
                file=library.label,
            )
        return f"{folder}/{self._hashed(library)}"

    def _claim(self, path: str, library: SharedObject) -> bool:
        """Reserve a path for a copy. Return False if a member or a different copy has it."""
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
        """Return a binary's digest with its private names, which make it unlike any other copy."""
        digest = self._own_digest(binary)
        names = {o.new for each in self.overwrites.get(binary.path, {}).values() for o in each}
        return " ".join((digest, *sorted(names), self.private_soname(binary))).rstrip()

    def fingerprint(self, library: SharedObject) -> str:
        """Return the hex digest that a library's hashed name is made from."""
        fingerprint = self._fingerprints.of(library)
        if self._salt and library.is_copy:
            return hashlib.sha256(f"{self._salt} {fingerprint}".encode()).hexdigest()
        return fingerprint

    def name_copies_for_this_project(self) -> None:
        """Mix the project's name into the hash of every copy, so that no other wheel shares one.

        It must be every copy, or another wheel's could be loaded in place of one, without its
        dependencies being shared too.
        """
        self._salt = normalise_project(self._contents.project)
        self._hashed_names.clear()

    def is_in_a_shared_folder(self, path: str) -> bool:
        """Could another wheel install a file at this path, and remove it on being uninstalled?"""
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
        """Have a copy keep a plain file name, unless one is already chosen for it."""
        self._kept_names.setdefault(copy.path, name)

    def keeps_name(self, library: SharedObject) -> bool:
        """Does this copy keep a plain file name, with no hash?"""
        return library.path in self._kept_names

    def keeps_soname(self, library: SharedObject) -> bool:
        """Does this copied or renamed library keep its SONAME?"""
        return self.keeps_name(library) or library.path in self._kept_sonames

    def private_soname(self, copy: SharedObject) -> str:
        """Return the private name by which the copy's openers now ask for it, or ""."""
        return self._private_sonames.get(copy.path, "")


def _shipped_dependencies(graph: Graph) -> dict[SharedObject, list[tuple[str, SharedObject]]]:
    """Map each binary to its needed names that lead to shipped libraries, and those libraries."""
    below: dict[SharedObject, list[tuple[str, SharedObject]]] = {}
    for link in graph.links:
        if (library := link.intended) and library.shipped and not link.opened:
            below.setdefault(link.user, []).append((link.name, library))
    return below


def _by_path_and_arch(
    mappings: Iterable[Mapping[SharedObject, Sequence[Overwrite]]],
) -> dict[str, dict[str, set[Overwrite]]]:
    """Merge overwrites by the path of their file, and within that by the CPU of their image."""
    merged: dict[str, dict[str, set[Overwrite]]] = {}
    for mapping in mappings:
        for binary, found in mapping.items():
            merged.setdefault(binary.path, {}).setdefault(binary.image.arch, set()).update(found)
    return merged
