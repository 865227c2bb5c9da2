"""Decide which of a wheel's libraries get a unique name, so that no other is loaded instead.

Under its plain name, a library that a repair makes reachable would lose to a same-name library that
Python or another wheel had loaded first.
"""

from collections.abc import Iterable
from functools import partial

from wheelfix.model.binary import Image
from wheelfix.model.graph import Graph, Link, SharedObject
from wheelfix.model.report import Route
from wheelfix.names import is_hashed, normalise_project
from wheelfix.resolving.context.context import Context
from wheelfix.settings.libraries import LibraryRole

_ONLY_PYTHON = (".py", ".pyi", "/py.typed")


def newly_reached(context: Context, graph: Graph, links: Iterable[Link]) -> list[SharedObject]:
    """Return the libraries that repairing these links brings into use, and that need a hash."""
    if not context.traits.may_rename_libraries or not context.copies_libraries:
        return []
    if not context.loader.has_search_paths:
        return []  # its file's name is its only one, and the package's code may go by that
    starts = [k.library for k in links if k.route is Route.UNREACHABLE and not k.opened]
    if not starts:
        return []
    is_private = partial(_is_private_library, context)
    # What a module or a program finds today may be linked to by other wheels, by its name.
    roots = (group.root for group in graph.groups if not group.root.is_library)
    in_use = graph.reached_from(roots, _links_without_a_repair)
    reached = graph.reached_from(filter(is_private, filter(None, starts)), _links_without_a_repair)
    private = filter(is_private, (library for library in graph.binaries if library in reached))
    return [b for b in private if b not in in_use or clashes_with_system_name(context, b)]


def _links_without_a_repair(link: Link) -> bool:
    return not link.opened and not link.route.fails


def _is_private_library(context: Context, library: SharedObject) -> bool:
    """Return whether it is an unhashed library whose name only the package itself relies on."""
    name = library.file_name
    if not library.in_package or not library.is_library:
        return False
    if name in context.files.names_with_variants or is_hashed(name):
        return False
    return not context.policy.libraries.is_preloaded_by_host(name)


def clashes_with_system_name(context: Context, library: SharedObject) -> bool:
    """Return whether Python or the system is known to have a library of the same name."""
    return any(
        context.has_role(name, LibraryRole.USED_BY_PYTHON) or context.platform.provides(name)
        for name in context.names_of(library)
    )


def why_it_keeps_its_name(context: Context, library: SharedObject) -> str:
    """Return the reason not to rename a library, for a message; empty if it may be renamed."""
    held = normalise_project(context.contents.project), library.label
    if users := [each.project for each in context.neighbours if held in each.used_from_others]:
        return f"{users[0]} needs it by that"
    if clashes_with_system_name(context, library):
        return ""
    if not context.loader.dlopen_uses_callers_paths and is_named_in_a_binary(context, library):
        return "a binary may open it by that"
    if context.naming.ends_as_a_library(library.file_name) and context.contents.has_headers:
        return "the wheel has headers, and other software may link to it"
    return ""


def may_get_a_hash(context: Context, library: SharedObject) -> bool:
    """Return whether a library of the package has no hash in its name, and can be given one."""
    if not library.is_library or not context.loader.has_search_paths:
        return False
    is_plain = context.naming.original_names(library.file_name)[-1] == library.file_name
    return is_plain and not why_it_keeps_its_name(context, library)


def can_be_needed_by_path(context: Context, library: SharedObject) -> bool:
    """Return whether a needed name may be a path from $ORIGIN to this library.

    That fails for a library with symbol versions: the loader looks for the file of a version by its
    name as written, and finds none.
    """
    has_versions = any(any(versions) for versions in library.image.exports.values())
    return context.loader.expands_needed_names and not has_versions


def is_named_in_a_binary(context: Context, library: SharedObject) -> bool:
    """Return whether a binary of the package has a string that may name the library."""
    return any(map(context.own_dlopen_names.may_name, context.names_of(library)))


def may_open_its_libraries(context: Context) -> bool:
    """Return whether the package might load one of its libraries other than by linking to it."""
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
    """Return whether the code may open a library by a name that its strings do not show.

    Compiled Python, as from Cython, can import ctypes, and may keep its strings compressed.
    """
    return image.calls_dlopen or any(n.startswith("PyImport_") for n in image.import_names)
