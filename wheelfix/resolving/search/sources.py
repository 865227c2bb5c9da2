"""Decide what a repair would supply for a library that the loader does not find, or why nothing.

Each function in `_SOURCES` answers with a `Candidate` to supply, with the `Route` that says why
none is needed, or with None. The first answer stands.
"""

import posixpath
from collections.abc import Callable
from functools import cached_property

from wheelfix.model.graph import Attempt, Candidate, Link, Loaded, Location, Supplier
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under
from wheelfix.resolving.search.included import find_included
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.settings.libraries import LibraryRole
from wheelfix.settings.policy import Outside

_Answer = Candidate | Route | None


class _Need:
    """A needed library that the loader did not find, with cached facts for the `_SOURCES`."""

    def __init__(self, context: Context, link: Link, earlier: Link | None) -> None:
        self.context, self.link, self.earlier = context, link, earlier
        self.name, self.user = link.name, link.user

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(self.context, self.name, self.link.requester)

    @cached_property
    def is_another_packages(self) -> bool:
        """Whether the library is assumed to come from another package, and so is not to be copied.

        That is so if the binary that needs it belongs to another package, or if it may be in a
        required package that cannot be read.
        """
        if self.user.location is Location.COMPANION:
            return True
        if self.context.policy.outside is Outside.DECLARE:
            return _may_be_in_the_prefix(self.context, self.link)
        attempts = into_required_projects(self.context, self.link)
        return bool(attempts) and not _prefers_this_machine(self.context, self.link, attempts)


def _excluded_or_driver(need: _Need) -> _Answer:
    """Return `Route.DRIVER` or `Route.EXCLUDED` for such a library, and None for any other.

    An excluded library gets a candidate instead if an --add-rpath directory has it, or if such a
    directory is absent from this machine and so is trusted to have it on the user's.
    """
    context = need.context
    is_excluded = context.is_excluded(need.name)
    if is_excluded and (added := _added_path(need) or _added_path_on_the_target(need)):
        return added
    if context.is_driver(need.name):
        return Route.DRIVER
    return Route.EXCLUDED if is_excluded else None


def _included_over_the_system(need: _Need) -> _Answer:
    if not (given := need.context.include_replacing_system(need.name)) or not need.user.shipped:
        return None
    if not (found := find_included(need.context, given, need.link.requester)):
        return None
    supplier = Supplier.THIS_MACHINE if found.binary.is_copy else Supplier.INSTALLATION
    return Candidate(found, supplier)


def _system(need: _Need) -> _Answer:
    platform = need.context.platform
    if not platform.provides(need.name) or not platform.has_enough(need.link):
        return None
    if need.context.sees_this_machine and platform.is_readable():
        # The loader has searched this machine's system directories, and it is not there.
        return None
    return None if _needs_its_own_build(need) else Route.SYSTEM


def _needs_its_own_build(need: _Need) -> bool:
    """Return whether the binary imports symbols from a bundled build that the system's lacks."""
    if need.name not in need.context.files.by_file_name:
        return False
    own = need.lookup.installed()
    return bool(own and need.context.platform.lacks(need.name, need.user.image, own.binary.image))


def _exempted_by_the_platform(need: _Need) -> _Answer:
    return need.context.platform.exemption(need.link)


def _judged_elsewhere(need: _Need) -> _Answer:
    return Route.UNVERIFIED if need.context.installation.is_judged_elsewhere(need.user) else None


def _installation(need: _Need) -> _Answer:
    if not (found := need.lookup.installed()):
        return None
    is_loaded = need.earlier is not None and need.earlier.library is found.binary
    if is_loaded or not need.lookup.has_better_than(found):
        return Candidate(found, Supplier.INSTALLATION, via=need.lookup.added_entry_for(found))
    return None


def _added_path(need: _Need) -> _Answer:
    return need.lookup.in_added_path()


def _running_python(need: _Need) -> _Answer:
    """Return `Route.PYTHON` for a wheel's need of libpython, so that a repair removes it.

    The Python that imports the wheel has those symbols. Return None for any other need, such as
    that of a program in the wheel, which must load libpython itself.
    """
    if not need.context.has_role(need.name, LibraryRole.PYTHON):
        return None
    started_by = need.link.requester.root.binary
    in_wheel = bool(need.context.contents.site_packages) and need.user.shipped
    return Route.PYTHON if in_wheel and not started_by.is_program else None


def _uncopyable(need: _Need) -> _Answer:
    if need.context.is_uncopyable(need.name) and not need.is_another_packages:
        return Route.EXCLUDED
    return None


def _this_machine(need: _Need) -> _Answer:
    if need.is_another_packages:
        return None
    found = need.context.platform.choose(need.link, need.lookup.on_machine())
    return _from_this_machine(need.context, found)


def _supplied_for_another_binary(need: _Need) -> _Answer:
    if need.earlier and need.earlier.route.fails:
        return _from_this_machine(need.context, need.earlier.provider)
    return None


def _from_this_machine(context: Context, found: Loaded | None) -> _Answer:
    if found is None:
        return None
    if context.is_excluded_where_found(found):
        return Route.EXCLUDED
    return Candidate(found, Supplier.THIS_MACHINE)


def _required_project_as_a_last_resort(need: _Need) -> _Answer:
    found = need.lookup.in_required_project()
    return Candidate(found, Supplier.INSTALLATION) if found else None


def _system_by_a_search_path(need: _Need) -> _Answer:
    for attempt in need.context.loader.attempts(need.name, need.link.requester, None):
        if need.context.platform.has_without_a_file(attempt.path):
            return Route.SYSTEM
    return None


def _added_path_on_the_target(need: _Need) -> _Answer:
    return need.lookup.promised_in_added_path()


def _excluded_by_an_earlier_repair(need: _Need) -> _Answer:
    """Return `Route.EXCLUDED` if wheelfix.json lists the library as excluded, or else None.

    This source comes late, so that a library which is found on this machine wins.
    """
    return Route.EXCLUDED if need.name in need.context.contents.record.excluded else None


def _optional(need: _Need) -> _Answer:
    return Route.ABSENT if need.link.weak else None


def _package_not_at_hand(need: _Need) -> _Answer:
    return Route.UNVERIFIED if need.is_another_packages and not need.lookup.unfit else None


def _system_as_a_last_resort(need: _Need) -> _Answer:
    falls_back = not need.lookup.unfit and need.context.platform.falls_back(need.link)
    return Route.SYSTEM if falls_back else None


_SOURCES: tuple[Callable[[_Need], _Answer], ...] = (
    _excluded_or_driver,
    _included_over_the_system,
    _system,
    _exempted_by_the_platform,
    _judged_elsewhere,
    _installation,
    _added_path,
    _running_python,
    _uncopyable,
    _this_machine,
    _supplied_for_another_binary,
    _system_by_a_search_path,
    _added_path_on_the_target,
    _excluded_by_an_earlier_repair,
    _required_project_as_a_last_resort,
    _optional,
    _package_not_at_hand,
    _system_as_a_last_resort,
)


def meet_need(context: Context, link: Link, earlier: Link | None) -> Link:
    """Return `link`, whose library the loader did not find, with what a repair would do about it.

    It gets a `candidate` to supply, or an `exemption` that says why none is needed. Failing both,
    `unfit` lists the files of that name for another CPU. `earlier` is the link that first brought
    the name into the process.
    """
    need = _Need(context, link, earlier)
    for source in _SOURCES:
        answer = source(need)
        if isinstance(answer, Candidate):
            return link._replace(candidate=answer)
        if answer:
            return link._replace(exemption=answer)
    return link._replace(unfit=tuple(dict.fromkeys(need.lookup.unfit)))


def into_required_projects(context: Context, link: Link) -> list[Attempt]:
    """Return the link's search attempts whose paths may be in a project that the wheel requires.

    An example is $ORIGIN/../nvidia/cublas/lib, in a wheel that requires nvidia-cublas-cu12.
    """
    may_be_there = context.installation.may_be_in_required_project
    return [each for each, _ in link.attempts if may_be_there(posixpath.normpath(each.path))]


def _may_be_in_the_prefix(context: Context, link: Link) -> bool:
    """Return whether a package that is not at hand could install the library in the prefix.

    It could not if the whole environment is on disk, or if the needed name is a path outside the
    prefix.
    """
    if context.installation.is_complete:
        return False
    paths = (context.relocated(attempt.path) for attempt, _ in link.attempts if not attempt.entry)
    return all(is_under(path, context.contents.root) for path in paths)


def _prefers_this_machine(context: Context, link: Link, attempts: list[Attempt]) -> bool:
    """Return whether to use this machine's library, though `attempts` lead into a required project.

    A search path such as torch/lib is tried for all of a module's libraries, so it does not prove
    that torch has this one. The result is true if the library is in a directory that the user
    named. It is also true if the library is found on this machine, and never under the project's
    own folder, such as torch/lib. For a wheel with a portable tag, only the binary's search paths
    are used to find it.
    """
    order, lookup = context.search_order, Lookup(context, link.name, link.requester)
    if any(lookup.found_in(order.offered if context.sees_this_machine else order.asked)):
        return True
    # A portable wheel was probably built elsewhere, so only a library that its own search paths
    # lead to counts, and not one that this machine happens to have.
    if context.platform.is_portable():
        found = list(filter(None, [lookup.as_built()]))
    else:
        found = list(lookup.on_machine())
    site_packages = context.contents.site_packages
    tails = tuple(posixpath.normpath(a.path).removeprefix(site_packages) for a in attempts)
    is_that_projects = any(library.binary.path.endswith(tails) for library in found)
    return bool(found) and not is_that_projects
