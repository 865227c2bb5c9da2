"""What a user's Windows has, and what a package may expect of others."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property

from wheelfix.model.binary import Role
from wheelfix.model.graph import Graph, Link, Location, Mapped, SharedObject
from wheelfix.model.report import Route
from wheelfix.names import matches_any, normalise_project, requirement_name
from wheelfix.resolving.lookup import Lookup
from wheelfix.settings.libraries import LibraryRole
from wheelfix.settings.policy import Outside, Policy, Settings
from wheelfix.systems.base import Platform
from wheelfix.systems.windows.names import TAGS
from wheelfix.systems.windows.pe.image import pe
from wheelfix.systems.windows.provided import comes_with_python, is_in_no_folder
from wheelfix.systems.windows.runtime import outgrown

_IS_A_GLOB = re.compile(r"[*?[]")


@cache
def _built_in() -> Policy:
    """Its lists hold under conda's policy and the local one too."""
    return Settings({}).policy("", "windows")


class WindowsPlatform(Platform):
    def path_variables(self) -> Sequence[str]:
        return ("PATH",)

    @cached_property
    def _listed(self) -> tuple[frozenset[str], tuple[str, ...]]:
        """Whole names apart from globs, since hundreds of those would be slow to compile."""
        names: set[str] = set()
        for policy in (_built_in(), self.context.policy):
            names.update(policy.system_libraries)
            for arch in self.context.system.archs:
                names.update(policy.system_libraries_by_cpu.get(arch, ()))
        folded = frozenset(name.lower() for name in names)
        return folded, tuple(sorted(filter(_IS_A_GLOB.search, folded)))

    def is_listed(self, name: str) -> bool:
        names, globs = self._listed
        if "/" in name:
            return False
        if name in names or matches_any(name, globs):
            return True
        return is_in_no_folder(self.context.policy.libraries, name)

    def provides(self, name: str) -> bool:
        context = self.context
        return self.is_listed(name) or comes_with_python(
            context.policy.libraries, name, context.contents
        )

    def excuse(self, link: Link) -> Route | None:
        context, image = self.context, pe(link.user)
        families = context.families_of(link.user) if link.name in image.deferred else ()
        if any(link.name in family.never_loads for family in families):
            return Route.ABSENT
        is_in_doubt = context.traits.shares_prefix and not context.installation.is_complete
        if is_in_doubt and self._is_redistributable(link.name):
            return Route.UNVERIFIED  # a private copy, as a JDK has, is not the one that is meant
        lookup = Lookup(context, link.name, link.requester)
        if link.opened or lookup.installed():
            return None
        is_a_back_end = link.requester.ancestry()[-1].binary.image.role is Role.LIBRARY
        is_left = context.policy.outside is not Outside.COPY and is_a_back_end
        if is_left and context.has_role(link.name, LibraryRole.HOST):
            return Route.EXCLUDED  # it is one of several, each for what a machine may have
        if link.name.endswith(".exe"):
            return Route.UNVERIFIED  # the program that loads it, which no copy could stand in for
        if link.name not in image.linked and not any(lookup.on_machine()):
            return Route.ABSENT  # it is loaded only when an export that is forwarded there is used
        return Route.UNVERIFIED if self._is_a_required_projects(link.name, lookup) else None

    def _is_a_required_projects(self, name: str, lookup: Lookup) -> bool:
        """With no search path to say so, that is known only of some DLLs, or by the name."""
        context = self.context
        if not context.contents.site_packages or any(lookup.found_in(context.search_order.asked)):
            return False
        requirements = context.installation.requirements
        others = set(map(requirement_name, requirements))
        others.discard(normalise_project(context.contents.project))
        for family in context.policy.libraries.families_of([name]):
            if any(matches_any(project, family.projects) for project in others):
                return True
        others &= {requirement_name(r) for r in requirements if "extra" not in r.partition(";")[2]}
        stem = normalise_project(name)
        is_namesake = any(re.match(rf"{re.escape(project)}(?![a-z])", stem) for project in others)
        return is_namesake and not any(lookup.on_machine())

    def choose(self, link: Link, candidates: Iterator[Mapped]) -> Mapped | None:
        """PATH often has an old C++ runtime, a JDK's for one, ahead of the right one."""
        context, first = self.context, None
        users = (link.user, *context.files.own)
        for found in candidates:
            has_changed = any(family.changed_in for family in context.families_of(found.binary))
            if not has_changed or not any(outgrown(context, user, found.binary) for user in users):
                return found
            first = first or found
        return first

    def _is_redistributable(self, name: str) -> bool:
        return any(
            each.interchangeable for each in self.context.policy.libraries.families_of([name])
        )

    def serves_as_well(self, link: Link, namesake: SharedObject) -> bool:
        asked = (symbol for symbol in link.user.image.imports if symbol.library == link.name)
        is_too_old = outgrown(self.context, link.user, namesake)
        is_enough = not is_too_old and not namesake.image.leaves_undefined(asked)
        return self._is_redistributable(link.name) and is_enough

    def may_be_loaded_already(self, link: Link) -> bool:
        """By a module beside the DLL, which an __init__.py above this one may import."""
        library, members = link.library, self.context.contents.members
        entry = link.requester.ancestry()[-1].binary
        if not library or library.location is not Location.PACKAGE:
            return False
        if entry.image.role is not Role.EXTENSION:
            return False
        parts = entry.path.split("/")
        inits = (members.get("/".join([*parts[:end], "__init__.py"])) for end in range(len(parts)))
        return any(init and init.size for init in inits) and any(
            other.image.role is Role.EXTENSION
            and other.directory == library.directory != entry.directory
            and link.name in other.image.linkage.needed
            for other in self.context.files.own
        )

    def best_tag(self, graph: Graph) -> tuple[str, tuple[str, ...]]:
        arch = self.context.files.own[0].image.arch
        return TAGS.get(arch, TAGS["arm64"]), ()
