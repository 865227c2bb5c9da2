"""Which of a wheel's libraries are to get a name that no namesake can stand in for.

Under its plain name, a library that a repair makes reachable would lose to one that Python or
another wheel had loaded first.
"""

from collections.abc import Iterable

from wheelfix.model.binary import Image, Role
from wheelfix.model.closure import reachable
from wheelfix.model.graph import Graph, Link, Location, SharedObject
from wheelfix.model.report import Route
from wheelfix.names import normalise_project, without_hashes
from wheelfix.resolving.context.context import Context
from wheelfix.settings.libraries import LibraryRole
from wheelfix.settings.policy import Outside

_ONLY_PYTHON = (".py", ".pyi", "/py.typed")


def newly_reached(context: Context, graph: Graph, links: Iterable[Link]) -> list[SharedObject]:
    """The libraries that come into use once these links work, and that a namesake could hide."""
    if not context.traits.may_rename_libraries or context.policy.outside is not Outside.COPY:
        return []
    if not context.loader.has_search_paths:
        return []  # its file's name is its only one, and the package's code may go by that
    starts = [k.library for k in links if k.route is Route.UNREACHABLE and not k.opened]
    if not starts:
        return []
    needs: dict[SharedObject, list[Link]] = {}
    for link in graph.links:
        if not link.opened:
            needs.setdefault(link.user, []).append(link)

    def found_by(binary: SharedObject) -> list[SharedObject]:
        return [k.library for k in needs.get(binary, ()) if k.library and not k.route.fails]

    # What a module or a program finds today may be linked to by other wheels, by its name.
    roots = (group.root for group in graph.groups if group.root.image.role is not Role.LIBRARY)
    in_use = reachable(roots, found_by)
    reached = reachable((start for start in starts if start and _is_ours(context, start)), found_by)
    return [
        library
        for library in graph.binaries
        if library in reached
        and _is_ours(context, library)
        and (library not in in_use or has_a_sure_namesake(context, library))
    ]


def _is_ours(context: Context, library: SharedObject) -> bool:
    """Is it a plain library of the package, whose name only the package's binaries rely on?"""
    name = library.file_name
    if library.location is not Location.PACKAGE or library.image.role is not Role.LIBRARY:
        return False
    if name in context.files.names_with_variants or without_hashes(name) != name:
        return False
    return not context.policy.libraries.is_loaded_before_its_users(name)


def has_a_sure_namesake(context: Context, library: SharedObject) -> bool:
    return any(
        context.has_role(name, LibraryRole.USED_BY_PYTHON) or context.platform.provides(name)
        for name in context.names_of(library)
    )


def why_it_keeps_its_name(context: Context, library: SharedObject) -> str:
    """Empty unless a new name would do more harm than a namesake is likely to."""
    held = normalise_project(context.contents.project), library.label
    if users := [each.project for each in context.neighbours if held in each.borrowed]:
        return f"{users[0]} needs it by that"
    if has_a_sure_namesake(context, library):
        return ""
    if not context.loader.dlopen_uses_callers_paths and is_named_in_a_binary(context, library):
        return "a binary may open it by that"
    if context.naming.ends_as_a_library(library.file_name) and context.contents.has_headers:
        return "the wheel has headers, and other software may link to it"
    return ""


def may_get_a_hash(context: Context, library: SharedObject) -> bool:
    """Whether a library of the package has no hash in its name, and can be given one."""
    if library.image.role is not Role.LIBRARY or not context.loader.has_search_paths:
        return False
    is_plain = context.naming.original_names(library.file_name)[-1] == library.file_name
    return is_plain and not why_it_keeps_its_name(context, library)


def can_be_needed_by_path(context: Context, library: SharedObject) -> bool:
    """A loader looks for the file of a symbol version by its name as written, and finds none."""
    has_versions = any(any(versions) for versions in library.image.exports.values())
    return context.loader.expands_needed_names and not has_versions


def is_named_in_a_binary(context: Context, library: SharedObject) -> bool:
    return any(map(context.own_dlopen_names.may_name, context.names_of(library)))


def may_open_its_libraries(context: Context) -> bool:
    """Could anything but a header of the package's binaries lead to one of its libraries?"""
    contents = context.contents
    if contents.looks_for_files or context.companions or not context.files.has_modules:
        return True
    if any(_may_work_out_a_path(binary.image) for binary in context.files.own):
        return True
    # Headers, settings, scripts and lists of plugins are not read.
    others = (member.name for member in contents.members.values() if not member.binary)
    return not all(
        name.endswith(_ONLY_PYTHON) or name.startswith(f"{contents.info_directory}/")
        for name in others
    )


def _may_work_out_a_path(image: Image) -> bool:
    """Compiled Python, as from Cython, can import ctypes, and may keep its strings compressed."""
    return image.calls_dlopen or any(n.startswith("PyImport_") for n in image.import_names)
