"""Detect a C++ runtime DLL that is too old for the MSVC toolset which built a binary."""

from wheelfix.formats.pe.image import PeImage
from wheelfix.model.graph import SharedObject
from wheelfix.names import version_key
from wheelfix.resolving.context.context import Context
from wheelfix.settings.libraries import Family


def breaking_change(context: Context, user: SharedObject, runtime: SharedObject) -> Family | None:
    """Return the C++ runtime's entry in libraries.toml if it is too old for `user`, or else None.

    It is too old if its linker version is below the entry's `changed-in`, and that of `user` is
    not.
    """
    if not isinstance(user.image, PeImage) or not isinstance(runtime.image, PeImage):
        return None
    for family in context.families_of(runtime):
        change = family.changed_in
        if change and runtime.image.linker < version_key(change) <= user.image.linker:
            return family
    return None
