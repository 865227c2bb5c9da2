"""Tell whether an installed project gets a library by first importing the project that holds it."""

import os
import posixpath
import re
from pathlib import Path

from wheelfix.host.source import read_if_readable
from wheelfix.model.graph import Link, Location, SharedObject
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under


def is_loaded_by_an_earlier_import(context: Context, link: Link) -> bool:
    """Is the needed library already loaded, because the package first imports its project?

    For example, a PyTorch extension runs `import torch`, which loads the libraries that the
    extension needs. Always False unless the package is installed, and importing the other project
    loads this library.
    """
    library, contents = link.library, context.contents
    if not contents.traits.is_installed or not library:
        return False
    if library.location is not Location.COMPANION or not contents.in_site_packages(library.path):
        return False
    owners = (each for each in context.neighbours if each.project == library.owner)
    if not any(link.name in owner.libraries_by_name for owner in owners):
        return False
    module = contents.top_level(library.path)
    return _is_imported_before(context, module, link.requester.root.binary)


def _is_imported_before(context: Context, module: str, entry: SharedObject) -> bool:
    """Does a .py file of the package import `module`, such as torch, before it loads `entry`?

    The import must come before the file's first mention of the binary `entry`. A file with no such
    mention counts only if it is an __init__.py above that binary.
    """
    top = re.escape(os.fsencode(module))
    importing = re.compile(rb"(?m)^(?:import|from)[ \t]+(?:[\w.]+,[ \t]*)*%b\b" % top)
    naming = re.compile(rb"\b%b\b" % re.escape(os.fsencode(entry.file_name.partition(".")[0])))
    for path in (path for path in context.contents.members if path.endswith(".py")):
        source = read_if_readable(Path(path)) or b""
        if not (imported := importing.search(source)):
            continue
        folder, name = posixpath.split(path)
        runs_before = name == "__init__.py" and is_under(entry.path, folder)
        named = naming.search(source)
        comes_first = named.start() > imported.start() if named else runs_before
        if comes_first:
            return True
    return False
