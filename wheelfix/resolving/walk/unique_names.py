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
    """Return the package's libraries that need a hashed name once `links` are repaired.

    They are the unhashed libraries that those links cannot reach until then, and the unhashed ones
    that those load. A library that a module or program already loads is left out, unless Python or
    the system has one of the same name. The list is empty unless the package's libraries may be
    renamed, the policy copies libraries and the loader has search paths.
    """
    if not context.traits.may_rename_libraries or not context.copies_libraries:
        return []
    if not context.loader.has_search_paths:
        return []  # such a library has no SONAME, and the package's code may rely on its file name
    starts = [k.library for k in links if k.route is Route.UNREACHABLE and not k.opened]
    if not starts:
        return []
    is_private = partial(_is_private_library, context)
    # Other wheels may link, by its present name, to a library that a module or a program already
    # loads.
    roots = (group.root for group in graph.groups if not group.root.is_library)
    in_use = graph.reached_from(roots, _links_without_a_repair)
    reached = graph.reached_from(filter(is_private, filter(None, starts)), _links_without_a_repair)
    private = filter(is_private, (library for library in graph.binaries if library in reached))
    return [b for b in private if b not in in_use or clashes_with_system_name(context, b)]


def _links_without_a_repair(link: Link) -> bool:
    return not link.opened and not link.route.fails


def _is_private_library(context: Context, library: SharedObject) -> bool:
    """Return whether it is a library of the package whose name could be given a hash.

    It must have no hash yet, no CPU-specific builds, and no host program that loads it first.
    """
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
    """Return why a library must not be renamed, or an empty string if it may be.

    The reason is a clause to follow "keeps its plain name, since".
    """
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
    """Return whether binaries can link to the library by a path, such as $ORIGIN/libx.so.

    Linking by path stops the loader from using another library of the same name, where this one
    cannot be renamed. The loader must expand $ORIGIN in needed names. The library must also define
    no symbol versions, since the loader looks up a version's library by the unexpanded name, and
    finds none.
    """
    has_versions = any(any(versions) for versions in library.image.exports.values())
    return context.loader.expands_needed_names and not has_versions


def is_named_in_a_binary(context: Context, library: SharedObject) -> bool:
    """Return whether a binary of the package has a string by which it may dlopen the library.

    Only binaries that call dlopen or a wrapper of it count, and not the library's own name in
    itself.
    """
    return any(map(context.own_dlopen_names.may_name, context.names_of(library)))


def may_open_its_libraries(context: Context) -> bool:
    """Return whether the package might load one of its libraries other than by linking to it.

    It is false only for a lone package of extension modules, libraries and Python source, in which
    nothing may call dlopen or look for files.
    """
    contents = context.contents
    if contents.looks_for_files or context.companions or not context.files.has_modules:
        return True
    if any(_may_work_out_a_path(binary.image) for binary in context.files.own):
        return True
    # Any other file, such as a header, a script or a list of plugins, is not read, and so may name
    # a library.
    others = (member.name for member in contents.members.values() if not member.binary)
    return not all(
        name.endswith(_ONLY_PYTHON) or name.startswith(f"{contents.info_directory}/")
        for name in others
    )


def _may_work_out_a_path(image: Image) -> bool:
    """Return whether an image calls dlopen or PyImport_*, and so may open a library by any name.

    Compiled Python, as from Cython, can import ctypes, and may keep its strings compressed.
    """
    return image.calls_dlopen or any(n.startswith("PyImport_") for n in image.import_names)
