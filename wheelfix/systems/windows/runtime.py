"""A runtime that is older than the toolset which built its user."""

from wheelfix.formats.pe.image import PeImage
from wheelfix.model.graph import SharedObject
from wheelfix.names import version_key
from wheelfix.resolving.context.context import Context
from wheelfix.settings.libraries import Family


def outgrown(context: Context, user: SharedObject, runtime: SharedObject) -> Family | None:
    """The runtime's table, if the change that it states lies between the two linkers."""
    if not isinstance(user.image, PeImage) or not isinstance(runtime.image, PeImage):
        return None
    for family in context.families_of(runtime):
        if family.changed_in and (
            runtime.image.linker < version_key(family.changed_in) <= user.image.linker
        ):
            return family
    return None
