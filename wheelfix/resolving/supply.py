"""Where a repair could get a library that the loader does not find."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator

from wheelfix.errors import DamagedBinaryError
from wheelfix.loaders.dyld import RPATH
from wheelfix.model.binary import Format
from wheelfix.model.graph import Loaded, Miss, Module, Origin
from wheelfix.model.package import PREFIX
from wheelfix.resolving.places import is_stub_directory
from wheelfix.resolving.scene import Scene
from wheelfix.resolving.tree import is_under
from wheelfix.settings.policy import Outside

# Bazel links against a farm of symlinks that exists only in its output tree.
BAZEL_FARM = re.compile(r"(?:^|/)(_solib_[^/]*)(/.*)?$")
_FRAMEWORK = re.compile(r"[^/]+\.framework/.+$")


class Supply:
    """The search for one library on behalf of one requester."""

    def __init__(self, scene: Scene, name: str, requester: Loaded, opened: bool = False) -> None:
        """`opened` is for dlopen, which takes any image, even the requester's own."""
        self._scene, self._name, self._requester = scene, name, requester
        self._opened = opened
        self._file_name = posixpath.basename(name)
        self._arch = requester.module.image.arch
        copies = scene.policy.outside is Outside.COPY and requester.module.shipped
        self.origin = Origin.COPY if copies else Origin.SITE
        self.unfit: list[str] = []

    def _fitting(self, paths: Iterable[str], origin: Origin) -> Iterator[Loaded]:
        for path in paths:
            found = self._scene.files.find(path, self._arch, origin)
            if found is Miss.OTHER_CPU:
                self.unfit.append(self._scene.files.display(path))
            elif isinstance(found, Module) and (found.linkable or self._opened):
                yield Loaded(found, path)

    def installed(self) -> Loaded | None:
        """In the package or a companion; the nearest, if there are several."""
        files = self._scene.files

        def distance(found: Loaded) -> tuple[bool, int, int]:
            shared = len(posixpath.commonpath([self._requester.directory or "/", found.path]))
            return found.module.origin is not Origin.PACKAGE, -shared, found.path.count("/")

        promised = [
            path
            for path, project in self._scene.promises.libraries.items()
            if project and posixpath.basename(path) == self._file_name
        ]
        named = files.by_file_name.get(self._file_name, ())
        # In conda, a symlink of that name may lead to a library of another package.
        leads_out = self._scene.contents.conda and None in map(files.tree.resolve, named)
        by_soname = () if leads_out else files.by_soname.get(self._file_name, ())
        for paths in (named, by_soname, promised):
            fitting = self._fitting(paths, Origin.SITE)
            usable = [
                found
                for found in fitting
                if (self._opened or found.module is not self._requester.module)
                and not is_stub_directory(found.directory)
            ]
            if usable:
                return min(usable, key=distance)
        return None

    def has_better_than(self, namesake: Loaded) -> bool:
        """Do the requester's headers lead to another build, or one with symbols that this lacks?"""
        if (linked := self.as_built()) is None:
            return False
        if self.origin is Origin.COPY and self._is_bystander(namesake.module, linked.module):
            return True
        lacking = namesake.module.image.leaves_undefined(self._requester.module.image.imports)
        lacking = [symbol for symbol in lacking if symbol.library in ("", self._name)]
        return any(map(linked.module.image.defines, lacking))

    def _is_bystander(self, own: Module, linked: Module) -> bool:
        """Is the package's file just another build, which nothing in the package is linked to?"""
        files, copy = self._scene.files, next(self.on_machine()).module
        if own.origin is not Origin.PACKAGE or not all(map(own.is_other_build_of, (linked, copy))):
            return False
        users = (Loaded(m, m.path) for m in files.own if self._name in m.image.linkage.needed)
        tried = (
            a.path for user in users for a in self._scene.loader.attempts(self._name, user, None)
        )
        in_use = any(files.tree.resolve(path) == own.path for path in tried)
        return not in_use and not self._requester.module.would_lose(own, [copy])

    def as_built(self) -> Loaded | None:
        """What the requester's own headers lead to on this machine."""
        return next(self._fitting(self._recorded_paths(), self.origin), None)

    def in_added_path(self) -> tuple[Loaded, tuple[str, ...]] | None:
        for entry, directory in self._added_directories():
            for found in self._fitting(self._paths_in([directory]), Origin.SITE):
                return found, (entry,)
        return None

    def promised_in_added_path(self) -> tuple[Loaded, tuple[str, ...]] | None:
        """A directory that exists only on the target is taken at its word."""
        files = self._scene.files
        absent = {e: d for e, d in self._added_directories() if not files.tree.is_directory(d)}
        if not absent:
            return None
        path = posixpath.normpath(next(self._paths_in(absent.values())))
        return Loaded(files.promised(path, self._arch), path), tuple(absent)

    def _added_directories(self) -> Iterator[tuple[str, str]]:
        for entry in self._scene.added_paths:
            if entry.startswith("/") or self._requester.module.origin is Origin.PACKAGE:
                yield entry, self._scene.loader.expand(entry, self._requester.directory)

    def offered(self) -> Iterator[Loaded]:
        """In the directories that the user or the environment named."""
        places = self._scene.places
        return self.found_in((*places.asked, *places.environment))

    def found_in(self, directories: Iterable[str]) -> Iterator[Loaded]:
        return self._fitting(self._paths_in(directories), self.origin)

    def on_machine(self) -> Iterator[Loaded]:
        """Every candidate, the best first."""
        places = self._scene.places
        yield from self.found_in(places.asked)
        yield from self._by_soname(places.asked)
        # As at run time, LD_LIBRARY_PATH comes after DT_RPATH and before DT_RUNPATH.
        recorded, environment = self._recorded_paths(), self._paths_in(places.environment)
        late = not self._scene.loader.inherits(self._requester.module)
        for paths in (environment, recorded) if late else (recorded, environment):
            yield from self._fitting(paths, self.origin)
        yield from self.found_in(self._bazel_directories())
        yield from self.found_in(places.last_resort)
        if self._requester.module.origin is not Origin.PACKAGE or self._scene.on_site:
            # Vendors rely on LD_LIBRARY_PATH to join a library with those beside it.
            yield from self.found_in([self._requester.directory])
        yield from self._by_soname(places.environment)

    def _paths_in(self, directories: Iterable[str]) -> Iterator[str]:
        below_rpath = self._name.startswith(RPATH) and ".." not in self._name
        tails = [self._name.removeprefix(RPATH)] * below_rpath
        tails += [*_FRAMEWORK.findall(self._name), self._file_name]
        return (f"{directory}/{tail}" for directory in directories for tail in dict.fromkeys(tails))

    def _recorded_paths(self) -> Iterator[str]:
        """Where the binaries' own headers point on this machine."""
        options, loader = self._scene.options, self._scene.loader
        opened = self._opened and loader.dlopen_uses_callers_paths
        for attempt in loader.attempts(self._name, self._requester, None, opened):
            path = attempt.path
            if options.executable_path and path.startswith("@executable_path/"):
                path = os.path.abspath(options.executable_path) + path[path.index("/") :]
            if not attempt.entry and path[:1] not in "/@$" and "/" in path:
                path = os.path.abspath(path)  # linked by a path from the build directory
            if is_under(path, PREFIX) or is_stub_directory(posixpath.dirname(path)):
                continue
            if options.sysroot:
                yield os.path.abspath(options.sysroot) + path
            yield path

    def _bazel_directories(self) -> Iterator[str]:
        places = self._scene.places
        for holder in self._requester.ancestry():
            for entry in holder.module.image.linkage.search_paths:
                if farm := BAZEL_FARM.search(entry):
                    for directory in (*places.asked, *places.environment):
                        yield self._scene.loader.expand(entry, directory)
                        yield f"{directory}/{farm[1]}{farm[2] or ''}"
                        yield f"{directory}{farm[2] or ''}"

    def _by_soname(self, directories: Iterable[str]) -> Iterator[Loaded]:
        """Finds libfoo.so.1.2.3 where nobody made the link libfoo.so.1."""
        stem = re.split(r"[-.]", self._file_name)[0]
        suffix = ".dylib" if self._scene.target.format is Format.MACHO else ".so"
        for directory in directories:
            names = self._scene.files.tree.names_in(directory)
            for name in (n for n in names if n.startswith(stem) and suffix in n):
                path = f"{directory}/{name}"
                try:
                    found = self._scene.files.find(path, self._arch, self.origin)
                except DamagedBinaryError:
                    continue  # nobody asked for this file
                soname = found.image.linkage.name if isinstance(found, Module) else None
                if (
                    isinstance(found, Module)
                    and posixpath.basename(soname or "") == self._file_name
                ):
                    yield Loaded(found, path)
