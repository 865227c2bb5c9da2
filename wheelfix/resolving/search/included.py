"""Find the libraries that --include, or a filter entry in a header, asks for by name."""

import posixpath

from wheelfix.model.graph import Loaded, SharedObject
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.search.lookup import Lookup


def find_included(context: Context, name: str, caller: Loaded) -> Loaded | None:
    """Return the library that an --include value or an ELF filter entry names, or None.

    The package and those installed beside it are searched first, then --add-rpath, then this
    machine.
    """
    is_asked_for = name in context.options.include
    lookup = Lookup(context, name, caller, opened=True, may_copy_a_program=is_asked_for)
    added = lookup.in_added_path()
    found = lookup.installed() or _earlier_copy(context, name)
    found = found or (added.library if added else next(lookup.on_machine(), None))
    # A library that was found by its SONAME is still opened by the name that was asked for.
    if found and found.binary.is_copy:
        return Loaded(found.binary, f"{found.directory}/{posixpath.basename(name)}")
    return found


def _earlier_copy(context: Context, name: str) -> Loaded | None:
    """Return the renamed copy of a system library that an earlier --include made, or None."""
    name = posixpath.basename(name)
    if not context.include_replacing_system(name):
        return None
    return next(map(Loaded, context.files.by_original_name.get(name, ())), None)


def is_only_linked(context: Context, included: str, binary: SharedObject) -> bool:
    """Return whether `binary` should not be assumed to dlopen the --include library `included`.

    That is so if `included` replaces a system library that some binary of the package links to, and
    no string in `binary` names that library.
    """
    name = posixpath.basename(included)
    if not context.include_replacing_system(name) or context.dlopen_names.may_name(binary, name):
        return False
    needed = (each for own in context.files.own for each in own.image.linkage.needed)
    return any(name in context.naming.original_names(each) for each in needed)
