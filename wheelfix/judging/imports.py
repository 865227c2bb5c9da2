"""Does an installed project get a library by importing the project that holds it?"""

import re
from pathlib import Path

from wheelfix.errors import if_readable
from wheelfix.host.source import read_file
from wheelfix.model.graph import Link, Location
from wheelfix.resolving.context import Context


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
    top = re.escape(contents.top_level(library.path).encode(errors="surrogateescape"))
    importing = re.compile(rb"(?m)^[ \t]*(?:import|from)[ \t]+(?:[\w.]+,[ \t]*)*%b\b" % top)
    for path in (path for path in contents.members if path.endswith(".py")):
        with if_readable():
            if importing.search(read_file(Path(path))):
                return True
    return False
