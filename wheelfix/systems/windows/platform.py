"""The DLLs that a user's Windows has, and those that a package may leave to other packages."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import chain

from wheelfix.formats.pe.image import pe
from wheelfix.formats.pe.names import TAGS
from wheelfix.model.graph import Graph, Link, Loaded, Location, SharedObject
from wheelfix.model.report import Route
from wheelfix.names import matches_any, normalise_project, requirement_name
from wheelfix.resolving.context.system import Platform
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.settings.libraries import LibraryRole
from wheelfix.settings.policy import Policy, Settings
from wheelfix.systems.windows.dll_locations import DllLocations
from wheelfix.systems.windows.loader import WindowsLoader, is_searched_late
from wheelfix.systems.windows.provided import comes_with_python, is_in_no_folder
from wheelfix.systems.windows.runtime import breaking_change

_IS_A_GLOB = r"[*?[]"


@cache
def _built_in() -> Policy:
    """Return the built-in Windows policy, whose system DLLs count under every other policy too."""
    return Settings({}).policy("", "windows")


class WindowsPlatform(Platform):
    """The DLLs that a user's Windows and Python have, and those that may stay outside a package."""

    def path_variables(self) -> Sequence[str]:
        return ("PATH",)

    @cached_property
    def _listed(self) -> tuple[frozenset[str], tuple[str, ...]]:
        """The policies' system DLLs in lower case, as (all entries, the entries that are globs).

        Plain names are kept out of the globs, since hundreds of globs would be slow to compile.
        """
        names: set[str] = set()
        for policy in (_built_in(), self.context.policy):
            names.update(policy.system_libraries)
            for arch in self.context.system.archs:
                names.update(policy.system_libraries_by_cpu.get(arch, ()))
        folded = frozenset(name.lower() for name in names)
        return folded, tuple(sorted(filter(re.compile(_IS_A_GLOB).search, folded)))

    def is_listed(self, name: str) -> bool:
        names, globs = self._listed
        if "/" in name:
            return False
        if name in names or matches_any(name, globs):
            return True
        return is_in_no_folder(self.context.policy.libraries, name)

    def provides(self, name: str) -> bool:
        libraries, contents = self.context.policy.libraries, self.context.contents
        return self.is_listed(name) or comes_with_python(libraries, name, contents)

    def has_enough(self, link: Link) -> bool:
        asked = (symbol.name for symbol in link.user.image.imports_by_library.get(link.name, ()))
        return not self.context.policy.libraries.built_in_lacks(link.name, asked)

    def exemption(self, link: Link) -> Route | None:
        context, image = self.context, pe(link.user)
        families = context.families_of(link.user) if link.name in image.deferred else ()
        if any(link.name in family.never_loads for family in families):
            return Route.ABSENT
        is_in_doubt = context.traits.shares_prefix and not context.installation.is_complete
        if is_in_doubt and self._is_redistributable(link.name):
            return Route.UNVERIFIED  # a conda package that is not seen here may supply the runtime
        lookup = Lookup(context, link.name, link.requester)
        if link.opened or lookup.installed():
            return None
        if self._is_optional_for_a_back_end(link, lookup):
            return Route.EXCLUDED
        if link.name.endswith(".exe"):
            return Route.UNVERIFIED  # a plugin imports from its host, which no copy could replace
        if link.name not in image.linked and not any(lookup.on_machine()):
            return Route.ABSENT  # a forward's DLL is loaded only if that export is used
        return Route.UNVERIFIED if self._comes_from_a_requirement(link.name, lookup) else None

    def _is_optional_for_a_back_end(self, link: Link, lookup: Lookup) -> bool:
        """May the needed DLL be missing, since it is loaded for an optional back end?

        A back end is an entry point that is a DLL, not a module or a program. For one, the answer
        is yes if the policy copies no libraries and users are to supply this one, as with MPI. It
        is also yes if a binary of the package needs the DLL, this machine lacks it, and
        --ignore-existing is given without --analyze-existing.
        """
        context, options = self.context, self.context.options
        if not link.requester.root.binary.is_library:
            return False
        if not context.copies_libraries and context.has_role(link.name, LibraryRole.HOST):
            return True  # a package may have a back end for each MPI, and a machine has only one
        # As in delvewheel, --ignore-existing leaves the dependencies of the wheel's DLLs to the
        # wheel.
        is_unexamined = options.ignore_existing and not options.analyze_existing
        return is_unexamined and link.user.in_package and not any(lookup.on_machine())

    def _comes_from_a_requirement(self, name: str, lookup: Lookup) -> bool:
        """Is the DLL likely to be shipped by a project that the wheel requires?

        Windows has no search paths to show that. The signs are that libraries.toml lists the
        project for the DLL, or that the DLL's name starts with the project's. A DLL that this
        machine has, as in --lib-path, is usually copied instead.
        """
        context = self.context
        if not context.contents.site_packages or any(lookup.found_in(context.search_order.asked)):
            return False
        if context.has_role(name, LibraryRole.DEBUG_RUNTIME):
            return False  # no project may pass it on
        if context.projects.providing(name):
            return False  # its very folder is known, so a repair can lead there
        itself, requirements = context.contents.project, context.installation.requirements
        others = set(map(requirement_name, requirements)) - {normalise_project(itself)}
        others -= context.fetched_projects
        unconditional = (r for r in requirements if "extra" not in r.partition(";")[2])
        sure = others & set(map(requirement_name, unconditional))
        families = context.policy.libraries.families_of([name])
        holders = {p for p in others for family in families if matches_any(p, family.projects)}
        if self._is_redistributable(name):
            holders &= sure
        elif holders & sure:
            return True  # a copy from PATH would clash with the one that the project ships
        stem = normalise_project(name)
        has_its_name = any(re.match(rf"{re.escape(project)}(?![a-z])", stem) for project in sure)
        return (has_its_name or bool(holders)) and not any(lookup.on_machine())

    def choose(self, link: Link, candidates: Iterator[Loaded]) -> Loaded | None:
        """Return the first DLL found that is not a C++ runtime too old for the package's binaries.

        If all are too old, return the first; with none, None. PATH often has an old runtime, such
        as a JDK's, ahead of the right one.
        """
        context, first = self.context, None
        for found in candidates:
            users = chain([link.user], context.files.own)
            has_changed = any(family.changed_in for family in context.families_of(found.binary))
            if not has_changed or not any(breaking_change(context, b, found.binary) for b in users):
                return found
            first = first or found
        return first

    def _is_redistributable(self, name: str) -> bool:
        families = self.context.policy.libraries.families_of([name])
        return any(family.interchangeable for family in families)

    def serves_as_well(self, link: Link, other: SharedObject) -> bool:
        if not self._is_redistributable(link.name):
            return False
        asked = link.user.image.imports_by_library.get(link.name, ())
        is_too_old = breaking_change(self.context, link.user, other)
        return not is_too_old and not other.image.leaves_undefined(asked)

    def can_reach_projects(self, entry: SharedObject) -> bool:
        return bool(self._locations.hook_before(entry).sites)

    @cached_property
    def _locations(self) -> DllLocations:
        return DllLocations(self.context)

    def may_be_loaded_already(self, link: Link) -> bool:
        library, entry = link.library, link.requester.root
        loader = self.context.loader
        assert isinstance(loader, WindowsLoader)
        if not library or library.location not in (Location.PACKAGE, Location.COMPANION):
            return False
        if library.file_name.lower() != link.name:
            return False
        if library.location is Location.COMPANION:
            return self._has_code_before(entry.binary) and self._sets_up_dlls(library.owner)
        # If the package's code adds folders or sets PATH at run time, any of its DLLs may be found.
        dll_setup = loader.guesses.dll_setup_for(entry, is_searched_late(link.name, link.requester))
        if any(each.adds_folders or each.sets_path for _, each in dll_setup):
            return True
        return self._has_code_before(entry.binary) and any(
            other.is_module
            and other.directory == library.directory != entry.directory
            and link.name in other.image.linkage.needed
            for other in self.context.files.own
        )

    def _has_code_before(self, entry: SharedObject) -> bool:
        """Is it an extension module below a non-empty __init__.py, which may preload a DLL?"""
        parts, members = entry.path.split("/"), self.context.contents.members
        inits = (members.get("/".join([*parts[:end], "__init__.py"])) for end in range(len(parts)))
        return entry.is_module and any(init and init.size for init in inits)

    def _sets_up_dlls(self, project: str) -> bool:
        """Does the Python code of `project`, another wheel, add DLL folders or load DLLs?"""
        wheels = (wheel for wheel in self.context.companions if wheel.project == project)
        sources = (s.python for wheel in wheels for s in wheel.sources if s.python)
        return any(s.hook.folders or s.dll_setup.folders or s.dll_setup.words for s in sources)

    def best_tag(self, graph: Graph) -> tuple[str, tuple[str, ...]]:
        arch = self.context.files.own[0].image.arch
        return TAGS.get(arch, TAGS["arm64"]), ()
