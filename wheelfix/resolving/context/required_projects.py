"""The libraries that a wheel gets from the projects it requires, where those are not at hand.

The facts come from the tables in policies/providers, and from the `folder` of a policy's entries.
"""

import posixpath
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from wheelfix.model.graph import SharedObject
from wheelfix.model.package import PREFIX, Contents
from wheelfix.names import dotted, normalise_project, requirement_name, version_key
from wheelfix.resolving.context.requirements import Required, applicable_requirements
from wheelfix.resolving.context.system import System
from wheelfix.settings.libraries import LibraryRole
from wheelfix.settings.options import Options
from wheelfix.settings.policy import Outside, Policy
from wheelfix.settings.providers import Abi, KnownLibrary, KnownProject, provider_table
from wheelfix.settings.requirements import edited_requirements, is_dropped

if TYPE_CHECKING:
    from wheelfix.resolving.context.import_order import ImportOrder

_UNKNOWN, _STABLE = KnownProject(), KnownProject(Abi.STABLE)


class ProvidedLibrary(NamedTuple):
    """A library that one of the wheel's requirements brings, directly or not."""

    project: str  # the project that has the file
    path: str  # once installed
    required: Required
    admitted: Sequence[str]  # the known releases of the required project that pip may install
    having: Sequence[str]  # those of them that bring the library
    is_preferred: bool  # it is used even if this machine has a library of that name


class RequiredProjects:
    """Says which required project provides a library, and where that project installs it."""

    def __init__(
        self,
        contents: Contents,
        at_hand: Mapping[str, str],
        system: System,
        options: Options,
        policy: Policy,
    ) -> None:
        """`at_hand` has the version of each project that can be read and relied on, by name."""
        self._contents, self._system = contents, system
        self._options, self._policy = options, policy
        self._at_hand = at_hand
        self._provided: dict[str, list[ProvidedLibrary]] = {}
        self._is_a_wheel = contents.traits.has_tags

    def known(self, project: str) -> KnownProject | None:
        """Return what the table says of a project, or None if it is not there."""
        table = provider_table(self._system.name, self._system.archs)
        return table.project(normalise_project(project))

    def holders(self, file_name: str) -> list[KnownLibrary]:
        """Return the libraries of this name that other projects have, required or not."""
        if not self._is_a_wheel:
            return []
        table = provider_table(self._system.name, self._system.archs)
        found = list(table.libraries_named(file_name))
        for family in self._policy.libraries.with_folders:
            if family.has(file_name):
                path, tabled = f"{family.folder}/{file_name}", {each.project for each in found}
                projects = set(map(normalise_project, family.projects)) - tabled
                found += [KnownLibrary(project, path) for project in sorted(projects)]
        itself = normalise_project(self._contents.project)
        return [each for each in found if each.project != itself]

    def providing(self, name: str) -> Sequence[ProvidedLibrary]:
        """Return the `ways_to` a library in the projects that are not at hand."""
        return [way for way in self.ways_to(name) if not self._is_settled(way)]

    def _is_settled(self, way: ProvidedLibrary) -> bool:
        """Is the project at hand, or is a release of the required one at hand that lacks it?"""
        version = self._at_hand.get(way.required.project, "")
        series = dotted(version_key(version)[:2])
        return way.project in self._at_hand or series in set(way.admitted).difference(way.having)

    def ways_to(self, name: str) -> Sequence[ProvidedLibrary]:
        """Return the ways in which the wheel's requirements bring a library, the surest first.

        There are none for a library that --include or --exclude names.
        """
        name = self._system.naming.as_needed(posixpath.basename(name))
        if name not in self._provided:
            ways = (
                provided
                for library in self.holders(name)
                if self._is_on_offer(library.project, name)
                for required in (*self.requirements, *self.unrequired)
                if (provided := self._through(required, library, name))
            )
            self._provided[name] = sorted(ways, key=_doubt)
        return self._provided[name]

    def at(self, path: str) -> ProvidedLibrary | None:
        """Return the required project's library that is installed at `path`, or None."""
        if not self._is_a_wheel or not path.startswith(PREFIX):
            return None
        on_disk = self._system.naming.on_disk
        ways = self.providing(path)
        return next((w for w in ways if on_disk(w.path) == on_disk(posixpath.normpath(path))), None)

    def is_tabled(self, library: SharedObject) -> bool:
        """Return whether the built-in table leads from the wheel's requirements to this library."""
        owner = normalise_project(library.owner)
        is_listed = any(h.project == owner and h.releases for h in self.holders(library.file_name))
        return is_listed and (self.requires(owner) or self.at(library.path) is not None)

    def is_included(self, name: str) -> bool:
        """Return whether --include asks for a copy of the library with this file name."""
        return any(posixpath.basename(given) == name for given in self._options.include)

    def is_left_to_options(self, name: str) -> bool:
        """Return whether --include, --exclude or an earlier repair has settled a library's fate."""
        excludes, recorded = self._system.naming.excludes, self._contents.record.excluded
        is_excluded = any(excludes(glob, name) for glob in self._options.exclude)
        return is_excluded or name in map(posixpath.basename, recorded) or self.is_included(name)

    def is_worth_requiring(self, project: str, name: str) -> bool:
        """Return whether adding a requirement on a project would bring the library `name`."""
        if self.merely_bundles(project, name) or is_dropped(project, self._options):
            return False
        ways = (way.required for way in self.ways_to(name) if way.project == project)
        return not any(required.text for required in chain(ways, self.requirements_on(project)))

    def _is_on_offer(self, project: str, name: str) -> bool:
        if self.is_left_to_options(name) or is_dropped(project, self._options):
            return False
        return not self.merely_bundles(project, name)

    def merely_bundles(self, project: str, name: str) -> bool:
        """Return whether a library is the runtime of a framework that the wheel does not link."""
        return self._is_bundled_runtime(project, name) and project not in self._linked

    def is_a_framework(self, project: str) -> bool:
        """Return whether a project is one such as torch, of which a process can have only one.

        A project that only a policy knows counts too.
        """
        return (self.known(project) or _UNKNOWN).abi is Abi.MINOR

    def is_an_imported_framework(self, project: str) -> bool:
        """Return whether a project is a framework that the wheel's Python code imports."""
        return self.is_a_framework(project) and self.is_imported(project)

    def _is_bundled_runtime(self, project: str, name: str) -> bool:
        """Is the library one such as OpenMP, which a framework has only for its own extensions?"""
        return self._is_found_elsewhere_too(name) and self.has_changing_abi(project)

    def _is_a_core_library(self, library: KnownLibrary) -> bool:
        is_common = self._is_found_elsewhere_too(posixpath.basename(library.path))
        return not is_common and self.has_changing_abi(library.project)

    def _is_found_elsewhere_too(self, name: str) -> bool:
        libraries = self._policy.libraries
        is_a_runtime = bool(libraries.exclusive_runtime(name))
        return is_a_runtime or libraries.has_role(name, LibraryRole.COMMON_NAME)

    def has_changing_abi(self, project: str) -> bool:
        """Return whether the table has a project, and its interface changes between releases."""
        return (self.known(project) or _STABLE).abi is not Abi.STABLE

    def _through(
        self, required: Required, library: KnownLibrary, name: str
    ) -> ProvidedLibrary | None:
        """Return how a requirement brings a library, or None if no release that it admits does.

        A framework's own library is returned even then. The requirement is wrong in that case, and
        a copy would be a second instance.
        """
        from wheelfix.settings.release_series import admitted

        known, is_direct = self.known(required.project), required.project == library.project
        releases = library.releases if is_direct else self._bringing(required, library.project)
        if not is_direct and not releases:
            return None
        choices = admitted(required.parsed.specifier, known.releases) if known and releases else []
        having = [release for release in choices if release in releases]
        if choices and not having and not (is_direct and self._is_a_core_library(library)):
            return None
        folder = posixpath.dirname(library.path)
        top = self._contents.root if folder.startswith("/") else f"{self._contents.site_packages}/"
        path = posixpath.normpath(f"{top}{folder}/{name}")
        provided = ProvidedLibrary(library.project, path, required, choices, having, False)
        return provided._replace(is_preferred=self._is_preferred(provided))

    def _bringing(self, required: Required, project: str) -> set[str]:
        """Return the releases of a required project, with its extras, that bring `project`."""
        extras = (f"{required.project}[{extra}]" for extra in required.asked_extras)
        entries = (self.known(name) or _UNKNOWN for name in (required.project, *extras))
        return {release for entry in entries for release in entry.requires.get(project, ())}

    def _is_preferred(self, provided: ProvidedLibrary) -> bool:
        """Is a required project's library to be used, even if this machine has one to copy?

        A copy of a library with a stable interface works. So the project's is preferred only if a
        plain `pip install` surely brings it. A site that converts a wheel prefers its own.
        """
        required, holder = provided.required, self.known(provided.project)
        if not holder:
            return True  # a policy says so
        if self._is_bundled_runtime(provided.project, posixpath.basename(provided.path)):
            return provided.having == provided.admitted
        if holder.abi is not Abi.STABLE:
            # A copied library may need another build of it, which the wheel does not use itself.
            # That will not do for a framework which every user has.
            project = provided.project
            is_installed = self.is_a_framework(project) and not required.extras
            return project in self._linked or is_installed or self.is_an_imported_framework(project)
        if self._policy.outside is Outside.REACH or provided.having[-1:] != provided.admitted[-1:]:
            return False
        # A wheel that uses a framework only from Python works with any release that it admits.
        if self.has_changing_abi(required.project) and required.project not in self._linked:
            return not required.extras and provided.having == provided.admitted
        # An extra such as `torch` is not there for the sake of the libraries that it drags in.
        through = self.known(required.project) or _UNKNOWN
        is_a_side_effect = required.project != provided.project and through.has_libraries
        return not (required.extras and is_a_side_effect)

    @cached_property
    def _holders_of_needs(self) -> list[list[str]]:
        """For each library that the wheel's own binaries need and it lacks, who has that."""
        as_needed = self._system.naming.as_needed
        needed = {name for image in self._contents.images() for name in image.linkage.needed}
        own = {as_needed(posixpath.basename(path)) for path in self._contents.binary_paths}
        names = {as_needed(posixpath.basename(name)) for name in needed} - own
        return [
            [h.project for h in self.holders(name) if not self._is_bundled_runtime(h.project, name)]
            for name in sorted(names)
            if not self.is_left_to_options(name)
        ]

    @cached_property
    def _linked(self) -> set[str]:
        """The projects that have a library which the wheel's own binaries need and it lacks."""
        return set(chain.from_iterable(self._holders_of_needs))

    @cached_property
    def requirements(self) -> list[Required]:
        """The wheel's requirements on its platform, but not those of extras such as `test`."""
        texts = edited_requirements(self._contents.requirements, self._options)
        return applicable_requirements(texts, self._contents, self._system)

    def requirements_on(self, project: str) -> list[Required]:
        """Return those of the wheel's `requirements` that name a project."""
        return [required for required in self.requirements if required.project == project]

    @cached_property
    def unrequired(self) -> list[Required]:
        """The projects whose libraries the wheel must use, though it does not require them.

        Such a project will be in the process all the same: the wheel imports it, or the libraries
        are those of a framework. A copy would be a second instance.
        """
        # A search path to a build that stays on the machine, as a standalone libtorch, is no copy.
        added_paths = self._options.add_rpath or self._contents.record.search_paths
        has_its_own = self._policy.outside is Outside.REACH or added_paths
        chosen: list[Required] = []
        # Several projects may have one library, as tensorflow and tensorflow-cpu do.
        for holders in sorted(self._holders_of_needs, key=len):
            candidates = sorted(filter(self._may_be_in_the_process, holders))
            if not candidates or any(self._is_accounted_for(each, chosen) for each in holders):
                continue
            frameworks = filter(self.is_a_framework, () if has_its_own else candidates)
            if project := next(chain(filter(self.is_imported, candidates), frameworks), ""):
                from packaging.requirements import Requirement

                chosen.append(Required("", Requirement(project)))
        return chosen

    def _may_be_in_the_process(self, project: str) -> bool:
        known = self.known(project) or _UNKNOWN
        return known.abi is not Abi.STABLE or bool(known.imports)

    def _is_accounted_for(self, project: str, chosen: Sequence[Required]) -> bool:
        if project in self._at_hand or is_dropped(project, self._options):
            return True
        if project in self.recorded_as_indirect:
            return True
        return any(self.brings(required, project) for required in (*self.requirements, *chosen))

    @cached_property
    def recorded_as_indirect(self) -> Sequence[str]:
        """The projects that an earlier repair saw the requirements pull in, if those all remain."""
        stated = map(requirement_name, self._contents.requirements)
        is_stale = any(is_dropped(project, self._options) for project in stated)
        return () if is_stale else self._contents.record.indirect

    def requires(self, project: str) -> bool:
        """Return whether the wheel requires a project directly, or by way of one in the table."""
        return any(self.brings(each, normalise_project(project)) for each in self.requirements)

    def brings(self, required: Required, project: str) -> bool:
        """Return whether a requirement is on a project, or on one known to pull it in."""
        return required.project == project or bool(self._bringing(required, project))

    def is_imported(self, project: str) -> bool:
        """Return whether the wheel's Python code imports a project that the table has.

        A package that the two share, as the parts of PySide6 do, is no sign of that.
        """
        own = set(map(self._contents.top_level, self._contents.binary_paths))
        packages = set(self.packages_of(project)) - own
        return bool(packages) and self.import_order.imports(packages)

    def packages_of(self, project: str) -> tuple[str, ...]:
        """Return the packages whose import is known to load a project's libraries."""
        return (self.known(project) or _UNKNOWN).imports

    @cached_property
    def import_order(self) -> "ImportOrder":
        """The reader of the wheel's Python imports, which is imported only when needed."""
        from wheelfix.resolving.context.import_order import ImportOrder

        return ImportOrder(self._contents)


def _doubt(provided: ProvidedLibrary) -> tuple[bool, ...]:
    """Return a sort key that puts first the library which a user most surely has."""
    required = provided.required
    is_outdated = provided.having[-1:] != provided.admitted[-1:]
    is_indirect = required.project != provided.project
    return not provided.is_preferred, bool(required.extras), is_outdated, is_indirect
