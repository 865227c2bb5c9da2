"""Tell whether an installed project gets a library by first importing the project that holds it."""

from wheelfix.model.graph import Link, Location
from wheelfix.resolving.context.context import Context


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
    return context.projects.import_order.comes_first([module], link.requester.root.binary.path)
