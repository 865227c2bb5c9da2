"""Find the libraries in --add-rpath directories that a binary may open with dlopen."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from wheelfix.model.dlopen_names import DlopenName
from wheelfix.model.graph import Loaded, Location, SharedObject
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import Lookup


class Added(NamedTuple):
    """An --add-rpath entry, and the libraries in it that match a dlopen name."""

    entry: str  # the search path, as it is to be written
    libraries: list[Loaded]


def in_added_paths(context: Context, caller: Loaded, dlopen_name: DlopenName) -> Added | None:
    """Return the first --add-rpath entry with libraries that match a dlopen name, or None.

    The result holds those libraries too. Drivers and system libraries never match.
    """
    for entry in _entries(context, caller.binary):
        directory = context.loader.expand(entry, caller.directory)
        paths = [
            posixpath.join(directory, name)
            for name in dlopen_name.among(context.tree.names_in(directory))
            if not context.is_driver(name) and not context.platform.provides(name)
        ]
        lookup = Lookup(context, dlopen_name.name, caller)
        if libraries := list(lookup.fitting(paths, Location.SITE)):
            return Added(entry, libraries)
    return None


def _entries(context: Context, caller: SharedObject) -> Iterator[str]:
    """Yield the --add-rpath entries that apply to a caller, with those of an earlier repair.

    The earlier ones count so that a later check sees what that repair saw.
    """
    recorded = context.installation.record.search_paths
    written = (entry for entry in caller.image.linkage.search_paths if entry in recorded)
    for entry in (*context.added_paths, *written):
        if entry.startswith("/") or caller.in_package:
            yield entry
