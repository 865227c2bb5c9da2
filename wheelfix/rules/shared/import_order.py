"""Tell whether a package's Python code has loaded a library before a binary needs it."""

from wheelfix.model.graph import Link, Location, SharedObject
from wheelfix.resolving.context.context import Context


def is_loaded_by_an_earlier_import(context: Context, link: Link) -> bool:
    """Is the needed library already loaded, because the package first imports its project?

    For example, a PyTorch extension runs `import torch`, which loads the libraries that the
    extension needs. Always False unless the package is installed, and importing the other project
    loads this library. A library of the package itself counts if its Python code opens it first.
    """
    library, contents = link.library, context.contents
    if library and library.in_package:
        return _is_opened_first(context, link, library)
    if not contents.traits.is_installed or not library:
        return False
    if library.location is not Location.COMPANION or not contents.in_site_packages(library.path):
        return False
    owners = (each for each in context.neighbours if each.project == library.owner)
    if not any(link.name in owner.libraries_by_name for owner in owners):
        return False
    module = contents.top_level(library.path)
    return context.projects.import_order.comes_first([module], link.requester.root.binary.path)


def _is_opened_first(context: Context, link: Link, library: SharedObject) -> bool:
    entry = link.requester.root.binary
    if not entry.is_module or not context.contents.in_site_packages(entry.path):
        return False
    is_reused = link.name in context.loader.names_for(library, None)
    return is_reused and context.projects.import_order.opens_first(library.path, entry.path)
