"""Does an installed project get a library by importing the project that holds it?"""

import os
import posixpath
import re
from pathlib import Path

from wheelfix.errors import if_readable
from wheelfix.host.source import read_file
from wheelfix.model.graph import Link, Location
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under


def comes_with_an_import(context: Context, link: Link) -> bool:
    """As PyTorch's extensions do. It works, for as long as that import comes first."""
    library, contents = link.library, context.contents
    if (
        not contents.traits.is_installed
        or not library
        or library.location is not Location.COMPANION
    ):
        return False
    if not contents.in_site_packages(library.path):
        return False
    holders = (each for each in context.neighbours if each.project == library.owner)
    if not any(link.name in holder.answering for holder in holders):
        return False
    top = re.escape(os.fsencode(contents.top_level(library.path)))
    importing = re.compile(rb"(?m)^(?:import|from)[ \t]+(?:[\w.]+,[ \t]*)*%b\b" % top)
    entry = link.requester.root.binary
    naming = re.compile(rb"\b%b\b" % re.escape(os.fsencode(entry.file_name.partition(".")[0])))
    for path in (path for path in contents.members if path.endswith(".py")):
        source = b""
        with if_readable():
            source = read_file(Path(path))
        if not (imported := importing.search(source)):
            continue
        folder, name = posixpath.split(path)
        runs_before = name == "__init__.py" and is_under(entry.path, folder)
        named = naming.search(source)
        comes_first = named.start() > imported.start() if named else runs_before
        if comes_first:
            return True
    return False
