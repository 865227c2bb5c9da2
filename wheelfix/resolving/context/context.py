"""Everything that is fixed while one package is judged."""

import os
import posixpath
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from wheelfix.host.paths import real_path, slashed
from wheelfix.host.source import BytesSource, Source, open_source
from wheelfix.model.closure import required_projects
from wheelfix.model.dlopen_names import DlopenNameIndex
from wheelfix.model.footprint import ImportFootprint
from wheelfix.model.graph import Graph, Link, Loaded, SharedObject
from wheelfix.model.package import Contents, Traits
from wheelfix.model.report import Route
from wheelfix.names import matches_any, normalise_project
from wheelfix.resolving.context.dlopen_names import DlopenNames
from wheelfix.resolving.context.files import BinaryCache, Files
from wheelfix.resolving.context.installation import Installation
from wheelfix.resolving.context.loader import Loader
from wheelfix.resolving.context.required_projects import RequiredProjects
from wheelfix.resolving.context.search_order import SearchOrder, find_search_order
from wheelfix.resolving.context.system import Naming, Platform, System
from wheelfix.resolving.context.tree import Tree, is_under
from wheelfix.settings.libraries import Family, LibraryRole
from wheelfix.settings.options import Options
from wheelfix.settings.policy import Outside, Policy
from wheelfix.structures import structure

if TYPE_CHECKING:
    from wheelfix.resolving.context.build_comparer import BuildComparer
    from wheelfix.resolving.context.cffi_use import CffiUse
    from wheelfix.resolving.context.site_packages import InstalledFiles, SitePackages


@structure(eq=False)
class Context:
    """The package, options, policy and target system for one check or repair, with their caches.

    Nearly every function of the resolver, the rules and the planner takes one.
    """

    contents: Contents
    target: System | None  # None for a package with nothing to load
    options: Options
    policy: Policy
    environ: Mapping[str, str]
    companions: Sequence[Contents] = ()  # the wheels that are installed beside it
    binary_cache: BinaryCache = field(default_factory=BinaryCache)
    ignores_in_use: set[str] = field(default_factory=set)  # each --ignore that has met a finding
    # The names of the companions that the package does not require.
    unrequired_companions: frozenset[str] = frozenset()
    # The companions that no option named, and that were read because the wheel links to them. Each
    # normalised name maps to the project's .dist-info on this machine, or to "" if pip fetched it.
    linked_projects: Mapping[str, str] = field(default_factory=dict)
    # What the other packages bring into Python's process. Filled in once each has been walked.
    neighbours: list[ImportFootprint] = field(default_factory=list)
    build_environments: Sequence[str] = ()  # directories that no search path may lead into
    # Returns the System of this machine for a package, or None if wheelfix does not support it.
    host_system: Callable[[Contents], System | None] = lambda _: None

    @cached_property
    def system(self) -> System:
        """The target operating system. It is an error to read this when `target` is None."""
        assert self.target
        return self.target

    @property
    def is_for_unknown_system(self) -> bool:
        """Whether the package is tagged for a platform that wheelfix does not support."""
        is_pure = set(self.contents.platforms) <= {"any", "noarch"}
        return self.target is None and not is_pure

    def with_a_target(self) -> "Context | None":
        """Return this context if it has a target system, or else a copy that targets this machine.

        Return None if the package's platform, or this machine's, is one that wheelfix does not
        support.
        """
        if self.target:
            return self
        target = None if self.is_for_unknown_system else self.host_system(self.contents)
        return replace(self, target=target) if target else None

    @cached_property
    def loader(self) -> Loader:
        """The model of the target system's dynamic loader."""
        return self.system.loader

    @cached_property
    def naming(self) -> Naming:
        """The target system's conventions for the names of libraries."""
        return self.system.naming

    @cached_property
    def platform(self) -> Platform:
        """What the user's machine is known to provide for this package."""
        return self.system.platform(self)

    @cached_property
    def traits(self) -> Traits:
        """The properties of this kind of package, such as whether it allows symlinks."""
        return self.contents.traits

    @cached_property
    def installation(self) -> Installation:
        """The package together with the others that are installed beside it."""
        return Installation(
            self.contents,
            self.companions,
            self.options,
            self.sees_this_machine,
            self.unrequired_companions,
            self.linked_projects,
        )

    @cached_property
    def projects(self) -> RequiredProjects:
        """What is known of the libraries of the projects that a wheel requires."""
        companions, unrequired = self.installation.at_hand.items(), self.unrequired_companions
        at_hand = {name: each.version for name, each in companions if name not in unrequired}
        return RequiredProjects(self.contents, at_hand, self.system, self.options, self.policy)

    @cached_property
    def indirect_projects(self) -> set[str]:
        """The normalised names of the projects that a wheel was seen to require through others."""
        installation = self.installation
        known = {name: each.requirements for name, each in installation.at_hand.items()}
        seen = required_projects(installation.requirements, known)
        seen.update(self.linked_projects, self.projects.recorded_as_indirect)
        return seen - installation.required_projects()

    @property
    def fetched_projects(self) -> set[str]:
        """The normalised names of the companions that pip fetched for --deps."""
        return {name for name, info in self.linked_projects.items() if not info}

    @cached_property
    def installed_files(self) -> "InstalledFiles":
        """The cache of the RECORDs in this machine's site-packages folders."""
        from wheelfix.resolving.context.site_packages import InstalledFiles

        return InstalledFiles()

    def installed_project_with(self, library: Loaded) -> "tuple[SitePackages, str] | None":
        """Return the site-packages and the other project that have a library of this machine."""
        if not self.traits.has_tags or library.directory in self.search_order.last_resort:
            return None
        owner = self.installed_files.owner_of(library.path, library.binary.path)
        return owner if owner and owner[1] != normalise_project(self.contents.project) else None

    @cached_property
    def sees_this_machine(self) -> bool:
        """Whether the package will run on this machine and use its libraries, as under `local`."""
        return self.policy.outside is Outside.REACH

    @cached_property
    def copies_libraries(self) -> bool:
        """Whether the policy has a repair copy outside libraries into the package."""
        return self.policy.outside is Outside.COPY

    @cached_property
    def tree(self) -> Tree:
        """The file system as it will be once the package is installed."""
        return self.installation.tree

    @cached_property
    def files(self) -> Files:
        """The `Files` object, which finds binaries by path and installed libraries by name."""
        return Files(self.installation, self.projects, self.system, self.binary_cache)

    @cached_property
    def dlopen_names(self) -> DlopenNames:
        """The cache of the library names in each binary's strings."""
        return DlopenNames(self.naming, self.platform)

    @cached_property
    def own_dlopen_names(self) -> DlopenNameIndex:
        """An index of the library names in the strings of all the package's binaries."""
        return self.dlopen_names.of_all(self.files.own)

    @cached_property
    def build_comparer(self) -> "BuildComparer":
        """The comparer of two builds of one library, which is imported only when needed."""
        from wheelfix.resolving.context.build_comparer import BuildComparer

        return BuildComparer(self)

    @cached_property
    def cffi_use(self) -> "CffiUse":
        """The cache of where the package creates its cffi FFI objects."""
        from wheelfix.resolving.context.cffi_use import CffiUse

        return CffiUse(self.contents)

    @cached_property
    def search_order(self) -> SearchOrder:
        """The directories on this machine that libraries may be taken from."""
        return find_search_order(self.options, self.platform, self.environ, self.sees_this_machine)

    @cached_property
    def added_paths(self) -> tuple[str, ...]:
        """The --add-rpath entries, as the target's loader spells them.

        There are none if the target has no search paths, as on Windows.
        """
        if not self.loader.has_search_paths:
            return ()
        entries = map(self.loader.respell, self.options.add_rpath)
        return tuple(entry.rstrip("/") or "/" for entry in entries)

    def display(self, path: str) -> str:
        """Return an installed path as messages show it, such as pkg/x.so or $PREFIX/lib/libx.so."""
        return self.installation.display(path)

    def asked_for(self, entry: str) -> bool:
        """Return whether --add-rpath, an earlier repair or the conda recipe allows a search path.

        Such an entry is taken to be deliberate, and not a leftover of the build. Only --add-rpath
        can allow one that depends on the working directory.
        """
        if entry.rstrip("/") in self.added_paths:
            return True
        is_recorded = entry.rstrip("/") in self.installation.record.search_paths
        if not is_recorded and not matches_any(entry, self.contents.build.allowed_search_paths):
            return False
        # The record and the recipe come with the package and are not trusted, so they cannot allow
        # a search path that depends on the working directory.
        is_the_working_directory = "cwd" in entry.split("/") and "/proc/" in entry
        return self.loader.is_anchored(entry) and not is_the_working_directory

    def build_environment_of(self, path: str) -> str:
        """Return the top folder of the build's venv or pip environment that holds `path`, or ""."""
        for top in self.build_environments:
            real = self.tree.resolve(path) or ""
            if is_under(posixpath.normpath(path), top) or is_under(real, real_path(top)):
                return top
        return ""

    def relocated(self, path: str) -> str:
        """Return `path` with a conda prefix placeholder at its start replaced by the package root.

        A placeholder anywhere else in the path is left as it is.
        """
        for placeholder in self._placeholders:
            if path.startswith(placeholder):
                return self.contents.root + path.removeprefix(placeholder)
        return path

    @cached_property
    def _placeholders(self) -> list[str]:
        return sorted(set(self.contents.build.placeholders.values()), key=len, reverse=True)

    def in_system_directories(self, name: str, arch: str) -> Loaded | None:
        """Return the library of this name and CPU in this machine's system directories, or None."""
        if "/" in name:
            return None
        for directory in self.search_order.system:
            found = self.files.find(f"{directory}/{name}", arch)
            if isinstance(found, SharedObject):
                return Loaded(found, f"{directory}/{name}")
        return None

    def is_met_by_the_system(self, link: Link) -> bool:
        """Return whether this machine's system directories have the library that `link` needs.

        The first file of that name must also define every symbol version that the binary requires
        of it.
        """
        found = self.in_system_directories(link.name, link.user.image.arch)
        return found is not None and not link.lacking_versions(found.binary)

    def has_role(self, name: str, role: LibraryRole) -> bool:
        """Return whether policies/libraries.toml gives the named library a role, such as DRIVER."""
        return self.policy.libraries.has_role(name, role)

    def is_sample(self, binary: SharedObject) -> bool:
        """Return whether a binary is in a folder of test data or a sysroot, and so is not loaded.

        Extension modules and the targets of symlinks in bin/ are never samples. If the policy
        copies libraries, nor is a library whose file name has a library suffix or version, such as
        libx.so or libx.so.1.
        """
        if binary.is_module:
            return False
        if not self.has_role(f"/{binary.label}", LibraryRole.SAMPLE):
            return False
        if binary.path in self._commands:
            return False
        # A wheel's tests may open a library in their folder, and other repair tools copy in the
        # libraries that it needs. So such a library is no sample.
        if not binary.is_library or not self.copies_libraries:
            return True
        name = binary.file_name
        return not self.naming.ends_as_a_library(name) and not self.naming.version(name)

    @cached_property
    def _commands(self) -> set[str | None]:
        """The files that the package's symlinks in bin/ lead to."""
        links = (path for path, member in self.contents.members.items() if member.link)
        folder = f"{self.contents.root}/bin"
        return {self.tree.resolve(path) for path in links if posixpath.dirname(path) == folder}

    def names_of(self, library: SharedObject) -> list[str]:
        """Return every file name that a library has, or had before a repair renamed it."""
        names = (library.file_name, library.label, library.image.linkage.name or "")
        bare = filter(None, map(posixpath.basename, names))
        return list(dict.fromkeys(n for name in bare for n in self.naming.original_names(name)))

    def families_of(self, library: SharedObject) -> list[Family]:
        """Return the entries of policies/libraries.toml that match any of a library's names.

        An entry describes a family of libraries, such as where they keep their plugins and data.
        """
        return self.policy.libraries.families_of(self.names_of(library))

    def copies_directory(self, in_site_packages: bool) -> str:
        """Return the installed folder that libraries are copied to, such as PROJECT.libs.

        `in_site_packages` says whether the binaries that need the copies are in site-packages.
        """
        return self._copies_directories[in_site_packages]

    @cached_property
    def _copies_directories(self) -> dict[bool, str]:
        contents, name = self.contents, self.options.lib_sdir
        library_directory = posixpath.join(contents.root, self.traits.library_directory)
        return {
            inside: posixpath.normpath(
                posixpath.join(top, self.naming.copies_folder(contents, name, inside))
            )
            for inside, top in ((True, contents.site_packages), (False, library_directory))
        }

    def open(self, binary: SharedObject) -> AbstractContextManager[Source]:
        """Open the bytes of a binary that is in the package or on this machine."""
        if binary.in_package and self.contents.read_member:
            return nullcontext(BytesSource(self.contents.read_member(binary.member)))
        return open_source(binary.path)

    def preloader_path(self, name: str) -> str:
        """Return the installed path of the stub library that preloads the library `name`.

        The stub is called load-NAME, and the import hook loads it.
        """
        return f"{self.copies_directory(True)}/load-{name}"

    def excludes_path(self, path: str) -> bool:
        """Return whether --exclude matches the path of a plugin or a data file."""
        return matches_any(path, [glob.rstrip("/") for glob in self.options.exclude])

    def is_driver(self, name: str) -> bool:
        """Return whether the library is a hardware driver, which the user's machine provides."""
        return self.has_role(posixpath.basename(name), LibraryRole.DRIVER)

    def is_always_provided(self, name: str) -> bool:
        """Return whether the user's system, Python or hardware driver provides the library."""
        is_pythons = self.has_role(name, LibraryRole.PYTHON)
        return is_pythons or self.platform.provides(name) or self.is_driver(name)

    def is_uncopyable(self, name: str) -> bool:
        """Return whether a library, such as MPI, is left out because a copy of it would not work.

        Return False if --include names it, or if the policy copies no libraries.
        """
        name = posixpath.basename(name)
        if not self.copies_libraries or not self.has_role(name, LibraryRole.HOST):
            return False
        return name not in map(posixpath.basename, self.options.include)

    def include_replacing_system(self, name: str) -> str:
        """Return the --include value that asks to bundle the system library `name`, or else "".

        It is also empty for the C library, for a name that is not a system library's, and if the
        policy copies no libraries.
        """
        given = next((n for n in self.options.include if posixpath.basename(n) == name), "")
        if not given or not self.copies_libraries:
            return ""
        is_replaceable = self.platform.provides(name) and not self.has_role(name, LibraryRole.LIBC)
        return given if is_replaceable else ""

    def is_excluded(self, name: str) -> bool:
        """Return whether --exclude, an earlier repair or the recipe excludes a needed library.

        The C library is never excluded.
        """
        excluded = (
            name in self.installation.record.excluded
            or any(self.naming.excludes(glob, name) for glob in self.options.exclude)
            or self.contents.build.allows_missing(name)
        )
        # The symbols needed from the C library decide the tag, so no glob may hide them.
        return excluded and not self.has_role(name, LibraryRole.LIBC)

    def is_excluded_where_found(self, library: Loaded) -> bool:
        """Return whether the path that a library was found at is excluded, as by --exclude.

        Outside the package, each path that its symlinks lead through is matched too.
        """
        if self.is_excluded(library.path):
            return True
        if not self.options.exclude or library.binary.in_package:
            return False
        paths = [library.path]
        while os.path.islink(paths[-1]):
            paths.append(os.path.join(os.path.dirname(paths[-1]), os.readlink(paths[-1])))
        return any(
            self.naming.excludes_path(glob, slashed(os.path.normpath(path)))
            for glob in self.options.exclude
            for path in (*paths[1:], library.binary.path)
        )

    def excluded_names(self, graph: Graph) -> list[str]:
        """Return the names of the needed or opened libraries that are excluded, sorted."""
        names = {link.name for link in graph.links}
        for binary in graph.binaries:
            names.update(dlopen_name.name for dlopen_name in self.dlopen_names.of(binary))
        left = {link.name for link in graph.links if link.route is Route.EXCLUDED}
        return sorted(left.union(filter(self.is_excluded, names)))
