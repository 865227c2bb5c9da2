"""Where each binary goes: copies into a folder of their own, and moves within the package."""

import hashlib
import posixpath
from collections.abc import Mapping, Sequence
from functools import cached_property

from wheelfix.errors import UnfixableError
from wheelfix.model.binary import Format
from wheelfix.model.closure import reachable
from wheelfix.model.fixes import Bind, Fix, Rename, Ship, Symlink
from wheelfix.model.graph import Link, Module, Origin
from wheelfix.model.package import Kind
from wheelfix.names import is_used_by_python, normalise_project, with_hash
from wheelfix.resolving.analysis import Analysis


class Placement:
    def __init__(
        self, analysis: Analysis, fixes: Sequence[Fix], digests: Mapping[str, str]
    ) -> None:
        """`digests` holds the SHA-256 of each library on this machine that may be copied."""
        self._scene, self._digests = analysis.scene, digests
        self._contents = analysis.scene.contents
        self._below: dict[Module, list[tuple[str, Module]]] = {}
        for link in analysis.graph.links:
            if (target := link.shadowed or link.target) and target.shipped and not link.opened:
                self._below.setdefault(link.module, []).append((link.name, target))
        self._linked = {target for below in self._below.values() for _, target in below}
        self._taken: dict[str, Module] = {}
        self._hashed_names: dict[str, str] = {}
        self._kept_names: dict[str, str] = {}  # by the path on this machine
        self._kept_sonames: set[str] = set()
        self.overrides: dict[str, str] = {}  # by that path, for a copy that must go elsewhere
        self.moved: dict[str, str] = {}
        self.scripts: list[Module] = []
        self.merged = {  # identical copies that become symlinks
            fix.path: fix.target
            for fix in fixes
            if isinstance(fix, Symlink) and fix.path in self._contents.members
        }
        for fix in fixes:
            self._note(fix)

    def _note(self, fix: Fix) -> None:
        if isinstance(fix, Ship):
            self._kept_names[fix.library.module.path] = posixpath.basename(fix.library.path)
        elif isinstance(fix, Rename):
            module = fix.module
            self.moved[module.path] = f"{posixpath.dirname(module.path)}/{self._hashed(module)}"
        elif isinstance(fix, Bind) and (target := fix.link.target):
            holder = (fix.heir or fix.link.requester).module
            if target.origin is Origin.COPY and fix.link.opened:
                self._note_opened(fix.link, target)
            in_site_packages = self._contents.in_site_packages(target.path)
            is_script = holder.origin is Origin.PACKAGE and ".data/scripts/" in holder.label
            # No relative path leads from bin/ to site-packages in every installation.
            if is_script and (target.origin is Origin.COPY or in_site_packages):
                self._move_script(holder)

    def _note_opened(self, link: Link, target: Module) -> None:
        """One that is also linked is hashed if it can be, and a forwarder has its name."""
        opener, name = link.module, link.name
        if (
            target not in self._linked
            or (opener.is_sibling_of(name) and target is not opener)
            or name in (*self._scene.options.include, *opener.filtees)
            or not self._scene.loader.dlopen_uses_callers_paths
        ):
            self._kept_names.setdefault(target.path, posixpath.basename(name))
        # RTLD_NOLOAD finds it only by its SONAME. By that, ssl would find a copy of OpenSSL too.
        elif not is_used_by_python(name):
            self._kept_sonames.add(target.path)

    def _move_script(self, script: Module) -> None:
        if script.path not in self.moved:
            folder = f"{self._contents.site_packages}/{self._contents.project}.scripts"
            self.moved[script.path] = f"{folder}/{script.label.partition('.data/scripts/')[2]}"
            self.scripts.append(script)

    def final_path(self, module: Module) -> str:
        """Of a module that is not a copy."""
        return self.moved.get(module.path) or self.merged.get(module.path) or module.path

    def copy_path(self, library: Module, user: str) -> str:
        """Where to copy a library, given the final path of a binary that needs it."""
        if library.path in self.overrides:
            return self.overrides[library.path]
        home = self._home(user)
        name = self._kept_names.get(library.path)
        if name is None and self._scene.target.format is Format.ELF:
            return f"{home}/{self._hashed(library)}"
        # dyld finds copies by their paths, so only two of one name need telling apart.
        path = f"{home}/{name or library.file_name}"
        rival = self._taken.setdefault(self._on_disk(path), library)
        if not self.is_member(path) and self._digest(rival) == self._digest(library):
            return path
        if name is None:
            return f"{home}/{self._hashed(library)}"
        raise UnfixableError(
            f"must keep the name {name}, which a different library has too",
            "Build against one of them, or leave one out with --exclude.",
            file=library.label,
        )

    def _on_disk(self, path: str) -> str:
        """A Mac's file system usually ignores case."""
        return path.casefold() if self._scene.target.format is Format.MACHO else path

    @cached_property
    def _members(self) -> set[str]:
        return set(map(self._on_disk, self._contents.members))

    def is_member(self, path: str) -> bool:
        return self._on_disk(path) in self._members

    def _home(self, user: str) -> str:
        contents, folder = self._contents, self._scene.options.lib_sdir
        on_macos = self._scene.target.format is Format.MACHO
        own = contents.project + (folder or (".dylibs" if on_macos else ".libs"))
        if not contents.in_site_packages(user):
            lib = (
                ""
                if contents.kind in (Kind.DIRECTORY, Kind.BINARY) and not contents.conda
                else "lib"
            )
            return posixpath.normpath(posixpath.join(contents.root, lib, own))
        if on_macos and (package := self._main_package()):
            own = f"{package}/{folder or '.dylibs'}"
        return posixpath.normpath(f"{contents.site_packages}/{own}")

    def _main_package(self) -> str | None:
        """As delocate chooses: the package named after the project, or else the first."""
        site, wanted = self._contents.site_packages, normalise_project(self._contents.project)
        tops = self._scene.files.tree.names_in(site)
        packages = [top for top in tops if f"{site}/{top}/__init__.py" in self._contents.members]
        return min(packages, key=lambda top: normalise_project(top) != wanted, default=None)

    def _digest(self, module: Module) -> str:
        return module.member.sha256 or self._digests.get(module.path, "")

    def fingerprint(self, library: Module) -> str:
        """Covers what the library loads too: equal files with other dependencies are not equal."""
        reached = reachable([library], lambda m: (target for _, target in self._below.get(m, ())))
        edges = {
            f"{self._digest(module)} {posixpath.basename(name)} {self._digest(target)}"
            for module in reached
            for name, target in self._below.get(module, ())
        }
        text = "\n".join([self._digest(library), *sorted(edges)])
        return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()

    def _hashed(self, library: Module) -> str:
        if library.path not in self._hashed_names:
            name = with_hash(library.file_name, self.fingerprint(library))
            self._hashed_names[library.path] = name
        return self._hashed_names[library.path]

    def keeps_name(self, library: Module) -> bool:
        return library.path in self._kept_names

    def keeps_soname(self, library: Module) -> bool:
        return self.keeps_name(library) or library.path in self._kept_sonames
