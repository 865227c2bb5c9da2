"""Decide the paths and names of the libraries copied into a package, and the moves within it."""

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
    """Decides where each binary that a repair copies in, moves or renames goes, and its name."""

    def __init__(
        self, context: Context, graph: Graph, fixes: Sequence[Fix], digests: Mapping[str, str]
    ) -> None:
        self._context, self._contents, self._digests = context, context.contents, digests
        below = _shipped_dependencies(graph)
        self._fingerprints = Fingerprints(below, self._digest)
        self._taken: dict[str, SharedObject] = {}
        # The mappings and sets below are keyed by a library's path before the repair.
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
        """Plan a hashed file name for a library of the package, such as libfoo-1a2b3c4d.so.

        A stub that loads it stays at the old path if something may dlopen the library, unless the
        caller knows that it `is_only_linked`. Where copies get no hash, as on macOS, the file stays
        where it is, and only the name in its header changes.
        """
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
        # Keep the SONAME: dlopen with RTLD_NOLOAD loads no forwarder, and so finds the library only
        # by that name.
        if is_named and not clashes_with_system_name(context, library):
            self._kept_sonames.add(library.path)

    @cached_property
    def _may_be_opened(self) -> bool:
        return may_open_its_libraries(self._context)

    def _place_plugins(self, fix: ShipFiles) -> None:
        """Choose where each plugin is copied to: the shortest of its names, with no hash.

        That is the name that its host searches for, such as libplain.so and not libplain.so.3.
        """
        for path in sorted(fix.shipment.plugins, key=len):
            plugin = fix.shipment.plugins[path].binary
            self._preferred.setdefault(plugin.path, path)
            self._kept_names.setdefault(plugin.path, posixpath.basename(path))

    def _make_way_for_a_launcher(self, program: SharedObject) -> None:
        """Plan to rename or move a command, so that a launcher can take its place.

        The launcher runs the import hook and then starts the command.
        """
        name = self._context.naming.launched_name(program.file_name)
        if name != program.file_name:
            self.moved[program.path] = f"{program.directory}/{name}"
        self._move_if_a_script(program)

    def _move_if_a_script(self, binary: SharedObject) -> None:
        """If the binary is a wheel's command in bin/, plan its move into site-packages.

        A launcher takes its place. No relative search path leads from bin/ to site-packages in
        every installation. Nothing moves on Windows, which has no search paths.
        """
        contents = self._contents
        name = contents.script_name(binary.member)
        if not name or not self._context.loader.has_search_paths:
            return
        if binary.in_package and not self.is_moved(binary):
            self.moved[binary.path] = f"{programs_directory(contents)}/{name}"
            self.scripts.append(binary)

    def keeps_install_name(self, library: SharedObject) -> bool:
        """Will binaries link to this library by a path, while its SONAME or install name is kept?

        That is so where the path is used because the library cannot be renamed.
        """
        return self.is_needed_by_path(library) and library.path in self._kept_sonames

    def is_needed_by_path(self, library: SharedObject) -> bool:
        """Will the binaries that need the library name it by a path, like $ORIGIN/libfoo.so?

        A library that must keep its file name cannot get a hash. Naming it by a path is the other
        way to stop a different library of that name from being used.
        """
        return self.moved.get(library.path) == library.path

    def is_moved(self, binary: SharedObject) -> bool:
        """Does the repair move or rename this binary of the package, or change how it is named?

        This includes a library that keeps its path, and that binaries are changed to link to by
        path.
        """
        return binary.path in self.moved

    def final_path(self, binary: SharedObject) -> str:
        """Return the path after the repair of a binary that is not being copied in.

        For a duplicate that becomes a symlink, that is the symlink's target.
        """
        return self.moved.get(binary.path) or self._merged.get(binary.path) or binary.path

    def path_of(self, library: SharedObject) -> str:
        """Return a library's path after the repair.

        For a library that is copied in, that is the copy which binaries in site-packages use.
        """
        if library.is_copy:
            return self.copy_path(library, f"{self._contents.site_packages}/.")
        return self.final_path(library)

    def name_of(self, library: SharedObject) -> str:
        """Return a library's file name after the repair."""
        return posixpath.basename(self.path_of(library))

    def prefer(self, copy: SharedObject, path: str) -> None:
        """Choose `path` for a copied library, instead of the usual folder such as pkg.libs.

        Do nothing if the package has a file there, or the path was chosen for another copy.
        """
        others = [taken for source, taken in self._preferred.items() if source != copy.path]
        if not self._is_member(path) and path not in others:
            self._preferred[copy.path] = path

    def copy_path(self, library: SharedObject, user: str) -> str:
        """Return where to copy a library, given the final path `user` of a binary that needs it.

        That is the path chosen for it earlier, or else one in the folder for copied libraries, such
        as pkg.libs. Raises UnfixableError if the copy must keep a file name that a different
        library has there.
        """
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
        """Reserve a path for a copied library, and return whether the library may have it.

        It may not if the package has a file there, or a different library reserved it first.
        """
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
        """Return a binary's SHA-256, followed by the private names that the repair gives it.

        Copies of one file with different private variables or SONAMEs thus get different hashes.
        """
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
        """Mix the project's name into each copied library's hashed name, to make it unique.

        A relinker calls this when a copy goes into a folder that other wheels install into. If only
        some names changed, another wheel's copy could be loaded in place of one of the rest, and
        would bring that wheel's dependencies.
        """
        self._salt = normalise_project(self._contents.project)
        self._hashed_names.clear()

    def is_in_a_shared_folder(self, path: str) -> bool:
        """Is the path in a folder that other wheels may install into, such as site-packages itself?

        That is any folder of a wheel with no __init__.py in or above it, other than its folder for
        copied libraries, such as pkg.libs. Uninstalling another wheel could remove a file there.
        """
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
        """Give a copied library the unhashed file name `name`, unless it has one already."""
        self._kept_names.setdefault(copy.path, name)

    def keeps_name(self, library: SharedObject) -> bool:
        """Will this library be copied in under a fixed file name, with no hash added?"""
        return library.path in self._kept_names

    def keeps_soname(self, library: SharedObject) -> bool:
        """Does this copied or renamed library keep its SONAME?"""
        return self.keeps_name(library) or library.path in self._kept_sonames

    def private_soname(self, copy: SharedObject) -> str:
        """Return a copied library's made-up SONAME, which its dlopen callers get; "" if none."""
        return self._private_sonames.get(copy.path, "")


def _shipped_dependencies(graph: Graph) -> dict[SharedObject, list[tuple[str, SharedObject]]]:
    """Map each binary to (needed name, library) for each library that it links to directly.

    Only libraries that will be in the repaired package are listed, and none opened with dlopen.
    """
    below: dict[SharedObject, list[tuple[str, SharedObject]]] = {}
    for link in graph.links:
        if (library := link.intended) and library.shipped and not link.opened:
            below.setdefault(link.user, []).append((link.name, library))
    return below


def _by_path_and_arch(
    mappings: Iterable[Mapping[SharedObject, Sequence[Overwrite]]],
) -> dict[str, dict[str, set[Overwrite]]]:
    """Merge the string overwrites of several binaries into {file's path: {CPU: overwrites}}."""
    merged: dict[str, dict[str, set[Overwrite]]] = {}
    for mapping in mappings:
        for binary, found in mapping.items():
            merged.setdefault(binary.path, {}).setdefault(binary.image.arch, set()).update(found)
    return merged
