"""The libraries that --add-rpath is to serve although no header names them."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from wheelfix.model.dlopen_names import DlopenName
from wheelfix.model.graph import Location, Mapped, SharedObject
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import Lookup


class Added(NamedTuple):
    entry: str  # the search path, as it is to be written
    libraries: list[Mapped]


def in_added_paths(context: Context, caller: Mapped, dlopen_name: DlopenName) -> Added | None:
    """What a name may stand for, in the first directory that has any such library."""
    for entry in _entries(context, caller.binary):
        directory = context.loader.expand(entry, caller.directory)
        if libraries := list(_matches(context, directory, caller, dlopen_name)):
            return Added(entry, libraries)
    return None


def promised_in_added_paths(
    context: Context, caller: Mapped, dlopen_name: DlopenName
) -> list[Mapped]:
    """An excluded library may be in a directory that exists only on the target."""
    promised = Lookup(context, dlopen_name.name, caller).promised_in_added_path()
    return [promised.library] if promised else []


def _entries(context: Context, caller: SharedObject) -> Iterator[str]:
    """Those that an earlier repair wrote count too, so that a later check sees what it saw."""
    recorded = context.installation.record.search_paths
    written = (entry for entry in caller.image.linkage.search_paths if entry in recorded)
    for entry in (*context.added_paths, *written):
        if entry.startswith("/") or caller.location is Location.PACKAGE:
            yield entry


def _matches(
    context: Context, directory: str, caller: Mapped, dlopen_name: DlopenName
) -> Iterator[Mapped]:
    for name in dlopen_name.among(context.tree.names_in(directory)):
        if context.is_driver(name) or context.platform.provides(name):
            continue
        path = posixpath.join(directory, name)
        found = context.files.find(path, caller.binary.image.arch, Location.SITE)
        if isinstance(found, SharedObject) and found.image.is_linkable:
            yield Mapped(found, path)
