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
    """Does the package's Python code import the needed library's project before it is needed?

    PyTorch's extensions work in this way: `import torch` loads the libraries that they need. Only
    an installed package is examined, and only for a library that the other's import loads.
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
    """Does a .py file of the package import `module`, such as torch, before it names `entry`?

    An __init__.py above the binary `entry` counts too, if it imports `module` and never names it.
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
