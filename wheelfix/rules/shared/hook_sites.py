"""Choose the Python files to hold the import hook: those that run before a binary loads."""

import posixpath
from collections.abc import Collection, Iterator
from typing import NamedTuple

from wheelfix.model.dlopen_names import starting_with
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.model.group_query import binaries_where
from wheelfix.model.package import Contents, Member
from wheelfix.names import module_spelling, normalise_project
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under
from wheelfix.resolving.dlopen.python_calls import openings


class Sites(NamedTuple):
    """The Python files that are to hold an import hook, and the binaries that can load before them.

    Such a binary can be imported or started before any of the wheel's own Python code has run. A
    .pth file or a launcher runs the hook for it, or nothing does.
    """

    paths: tuple[str, ...]  # the source files; a repair creates any that the wheel lacks
    at_start_up: tuple[SharedObject, ...]  # the modules that rely on a .pth file to run the hook
    launched: tuple[SharedObject, ...]  # the commands, whose launchers run the hook
    unserved: tuple[SharedObject, ...]  # the programs that start without Python, and get no hook


def site_for_source(contents: Contents, source: Member) -> str:
    """Return the path of the file that is to hold the import hook for a source file.

    That is the outermost __init__.py above it, or the file itself if there is none.
    """
    return outermost_init(contents, source.path) or source.path


def sites_for(context: Context, graph: Graph, libraries: Collection[SharedObject]) -> Sites:
    """Return the Python files where an import hook would run before any of `libraries` loads.

    The result also lists the entry points that can load them before any of the wheel's own Python
    code runs. If `libraries` is empty, the package's entry points count whatever they load.
    """
    contents = context.contents
    readers = binaries_where(set(libraries).__contains__)
    roots = [group.root for group in graph.groups if not libraries or readers.of(group)]
    paths, at_start_up, launched, unserved = [], [], [], []
    for root in dict.fromkeys(roots):
        if not root.in_package or _is_among_the_copies(context, root):
            continue
        if _can_be_launched(contents, root):
            launched.append(root)
            paths.append(launchers_hook(contents))
        elif root.is_program and not contents.in_site_packages(root.path):
            unserved.append(root)
        elif found := _sites_before(contents, root):
            paths += found
        else:
            at_start_up.append(root)
            paths.append(start_up_module(contents))
    for opening in openings(context, graph.included):
        if opening.library.binary in roots:
            paths.append(site_for_source(contents, opening.source))
    if not paths:
        paths = _top_level_sources(contents, "") or [start_up_module(contents)]
    return Sites(tuple(sorted(set(paths))), tuple(at_start_up), tuple(launched), tuple(unserved))


def start_up_module(contents: Contents) -> str:
    """Return the path of the import hook's own module, which a .pth file imports at start-up."""
    return f"{contents.site_packages}/_{module_spelling(contents.project)}_wheelfix.py"


def programs_directory(contents: Contents) -> str:
    """Return the directory that a command moves to when a launcher takes its place in bin/."""
    return f"{contents.site_packages}/{contents.project}.scripts"


def launchers_hook(contents: Contents) -> str:
    """Return the path of the import hook file that is run before the wheel's commands start."""
    return f"{contents.site_packages}/_{module_spelling(contents.project)}_commands/hook.py"


def _can_be_launched(contents: Contents, binary: SharedObject) -> bool:
    """Is the binary a command of the wheel, which a launcher can start after the import hook?"""
    if not binary.is_program:
        return False
    has_moved = is_under(binary.path, programs_directory(contents))
    return has_moved or bool(contents.script_name(binary.member))


def _is_among_the_copies(context: Context, binary: SharedObject) -> bool:
    is_there = is_under(binary.path, context.copies_directory(True))
    return is_there and not binary.is_module


def _sites_before(contents: Contents, binary: SharedObject) -> list[str]:
    """Return the paths of the source files that Python runs before it loads a binary.

    That is the outermost __init__.py above the binary. If there is none, the wheel's top-level
    modules are assumed to load it. But users may directly import an extension module whose name has
    no leading underscore, so the list is then empty.
    """
    if init := outermost_init(contents, binary.path):
        return [init]
    stem = binary.file_name.partition(".")[0]
    is_private = stem.startswith("_") and stem != "__init__"
    if binary.is_module and not is_private:
        return []  # users may import it directly, before any source file of the wheel
    return _top_level_sources(contents, stem)


def outermost_init(contents: Contents, path: str, namespaces: Collection[str] = ()) -> str:
    """Return the path of the wheel's topmost __init__.py in the folders above `path`, or "".

    An __init__.py is skipped if its folder is in `namespaces`, if a compiled module is imported in
    its place, or if other projects install the same file.
    """
    if not contents.in_site_packages(path):
        return ""
    folder = contents.site_packages
    for name in path.removeprefix(f"{folder}/").split("/")[:-1]:
        folder = f"{folder}/{name}"
        if folder not in namespaces and _is_run(contents, f"{folder}/__init__.py"):
            return f"{folder}/__init__.py"
    return ""


def _is_run(contents: Contents, path: str) -> bool:
    """Is this source file in the wheel, and sure to be what Python runs for its module?

    A compiled module of the same name is imported instead, and another project may overwrite a
    namespace package's __init__.py.
    """
    member = contents.members.get(path)
    if not member or (member.python and member.python.is_shared):
        return False
    start = path.removesuffix("py")
    return not any(starting_with(start, contents.binary_paths))


def _top_level_sources(contents: Contents, stem: str) -> list[str]:
    """Return the top-level source files named after `stem` or the project, or else all of them."""
    sources = dict(importable(contents))
    wanted = {normalise_project(stem).strip("-"), normalise_project(contents.project)}
    named = [path for path, name in sources.items() if normalise_project(name) in wanted]
    return named or list(sources)


def importable(contents: Contents) -> Iterator[tuple[str, str]]:
    """Yield (path, module name) for each top-level .py module and each outermost __init__.py.

    Only files in site-packages count, and not one that a compiled module hides or that other
    projects install too.
    """
    paths = (p for p in contents.members if p.endswith(".py") and contents.in_site_packages(p))
    for path in sorted(paths):
        folder, name = posixpath.split(path)
        if name == "__init__.py" and outermost_init(contents, path) == path:
            yield path, posixpath.basename(folder)
        elif folder == contents.site_packages and _is_run(contents, path):
            yield path, name.removesuffix(".py")
