"""Everything that is fixed while one package is judged."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from wheelfix.loaders import loader_for, musl
from wheelfix.loaders.base import Loader
from wheelfix.model.binary import Format
from wheelfix.model.graph import Loaded, Module
from wheelfix.model.package import Contents, Promises
from wheelfix.names import matches_any, normalise_project
from wheelfix.platforms.symbols import is_libc
from wheelfix.platforms.target import Target
from wheelfix.resolving.files import Disk, Files
from wheelfix.resolving.places import Places, find_places
from wheelfix.settings.options import Options
from wheelfix.settings.policy import Outside, Policy
from wheelfix.settings.requirements import edited_requirements, is_dropped

_ORIGIN = re.compile(r"\$ORIGIN|\$\{ORIGIN\}|@loader_path")


@dataclass(frozen=True)
class Scene:
    contents: Contents
    companions: Sequence[Contents]  # the wheels given with --with
    target: Target
    options: Options
    policy: Policy
    environ: Mapping[str, str]
    disk: Disk

    @cached_property
    def loader(self) -> Loader:
        return loader_for(self.target)

    @cached_property
    def files(self) -> Files:
        return Files(
            replace(self.contents, promises=self.promises),
            self.companions,
            self.target,
            self.disk,
            self.options.sysroot,
        )

    @cached_property
    def requirements(self) -> tuple[str, ...]:
        return edited_requirements(self.contents.requirements, self.options)

    @cached_property
    def promises(self) -> Promises:
        """The record of earlier repairs, less what this run knows better or takes away."""
        old = self.contents.promises
        at_hand = {normalise_project(wheel.project) for wheel in self.companions}
        libraries = {
            path: project
            for path, project in old.libraries.items()
            if not project
            or not (normalise_project(project) in at_hand or is_dropped(project, self.options))
        }
        # What a portable wheel left to "the user's machine" is for a site to find.
        arriving = self.on_site and old.policy != "local"
        return replace(old, libraries=libraries, excluded=() if arriving else old.excluded)

    @cached_property
    def places(self) -> Places:
        return find_places(self.options, self.target, self.environ, modules=self.on_site)

    @property
    def on_site(self) -> bool:
        """Is this machine also the user's?"""
        return self.policy.outside is Outside.REACH

    @cached_property
    def added_paths(self) -> tuple[str, ...]:
        """--add-rpath, as the target's loader spells it."""
        entries = (_ORIGIN.sub(self.loader.origin, entry) for entry in self.options.add_rpath)
        return tuple(entry.rstrip("/") or "/" for entry in entries)

    def asked_for(self, entry: str) -> bool:
        """Is this search path there on purpose?"""
        asked = (*self.added_paths, *self.promises.search_paths)
        allowed = self.contents.conda.allowed_search_paths if self.contents.conda else ()
        return entry.rstrip("/") in asked or matches_any(entry, allowed)

    def relocated(self, path: str) -> str:
        """A path once conda has put the real prefix in place of its placeholder."""
        for placeholder in self._placeholders:
            if path.startswith(placeholder):
                return self.contents.root + path.removeprefix(placeholder)
        return path

    @cached_property
    def _placeholders(self) -> list[str]:
        registered = self.contents.conda.placeholders.values() if self.contents.conda else ()
        return sorted(set(registered), key=len, reverse=True)

    def in_system_directories(self, name: str, arch: str) -> Loaded | None:
        for directory in self.places.system if "/" not in name else ():
            found = self.files.find(f"{directory}/{name}", arch)
            if isinstance(found, Module):
                return Loaded(found, f"{directory}/{name}")
        return None

    def is_driver(self, name: str) -> bool:
        return matches_any(posixpath.basename(name), self.policy.driver_libraries)

    def is_system(self, name: str) -> bool:
        """By the policy's own list. A manylinux tag adds to it."""
        if self.target.libc == "musl" and musl.BUILT_IN.fullmatch(name):
            return True
        if "/" in name and self.target.format is Format.ELF:
            return False
        name = posixpath.normpath(name) if "/../" in name else name
        return matches_any(name, self.policy.system_libraries)

    def excludes(self, glob: str, name: str) -> bool:
        if self.target.format is Format.MACHO and glob in name:  # as delocate does
            return True
        return matches_any(name, [glob]) or matches_any(posixpath.basename(name), [glob])

    def is_excluded(self, name: str, needed_by: str = "") -> bool:
        if is_libc(name):
            return False  # what is asked of it decides the tag, whatever a glob says
        if name in self.promises.excluded:
            return True
        conda = self.contents.conda
        allowed = (
            (*conda.allowed_missing, *conda.allowed_missing_for.get(needed_by, ())) if conda else ()
        )
        if not allowed and not self.options.exclude:
            return False
        # A recipe's globs are for paths such as $RPATH/libfoo.so or */libfoo.so.
        spellings = (name, *(f"{top}/{posixpath.basename(name)}" for top in ("$RPATH", "lib", "")))
        return any(self.excludes(glob, name) for glob in self.options.exclude) or any(
            matches_any(spelling, allowed) for spelling in spellings
        )
