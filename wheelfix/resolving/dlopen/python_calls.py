"""Work out the libraries that a wheel's Python source opens with ctypes or cffi."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from wheelfix.model.binary import Image
from wheelfix.model.dlopen_names import DlopenName, starting_with
from wheelfix.model.graph import Loaded, Location, SharedObject
from wheelfix.model.package import Contents, Member
from wheelfix.model.sources import Call, NameSource
from wheelfix.names import family
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.system import Naming
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.settings.libraries import LibraryRole


class Opening(NamedTuple):
    """A library name that a Python file opens, and the --include library that it should get."""

    source: Member
    name: str
    library: Loaded


def python_as_caller(context: Context) -> Loaded:
    """Return a dummy binary that stands for Python code, in searches that need a requester.

    It has no search paths, and lies at the top of site-packages, or else of the package.
    """
    top = Member("", f"{context.contents.site_packages or context.contents.root}/.")
    return Loaded(SharedObject(top, Image(arch=context.system.archs[0]), Location.PACKAGE))


def library_calls(context: Context, source: Member) -> list[Call]:
    """Return a Python file's ctypes and cffi calls that name a library, one for each name.

    Names for another operating system are left out, as are libraries that the user always has.
    """
    assert source.python
    calls: dict[str, Call] = {}
    for call in sorted(source.python.calls, key=lambda call: call.name_source.value):
        name = file_name(context, call)
        if context.naming.is_library(name) and not _is_always_there(context, name):
            calls.setdefault(call.name, call)
    return list(calls.values())


def file_name(context: Context, call: Call) -> str:
    """Return the library file name that a call asks for, such as libz.so for find_library("z")."""
    suffix = context.naming.suffixes[0]
    if call.name_source is NameSource.OF_THE_SYSTEM:
        return context.naming.as_needed(f"{context.naming.prefix}{call.name}{suffix}")
    return context.naming.as_needed(call.name)


def _is_always_there(context: Context, name: str) -> bool:
    return context.has_role(name, LibraryRole.LIBC) or context.is_always_provided(name)


def on_this_machine(context: Context, name: str) -> str:
    """Return the --include value that would find the library `name` on this machine, or else "".

    The result may be `name` with a version added, such as libz.so.1 for libz.so.
    """
    order, caller = context.search_order, python_as_caller(context)
    names = [name]
    for directory in (*order.offered, *order.last_resort):
        names += DlopenName(name).among(starting_with(name, context.tree.names_in(directory)))
    for each in dict.fromkeys(names):
        if any(Lookup(context, each, caller, opened=True).on_machine()):
            return each
    return ""


def openings(context: Context, included: Mapping[str, Loaded | None]) -> Iterator[Opening]:
    """Yield each ctypes or cffi call that may open an --include library in the repaired package."""
    for given, found in included.items():
        if not found or not found.binary.shipped:
            continue
        name = posixpath.basename(given)
        named = [
            Opening(source, asked, found)
            for source, call in context.contents.calls()
            if call.name_source is not NameSource.OF_THE_SYSTEM
            and may_mean(asked := file_name(context, call), name)
        ]
        yield from named
        # A call with a computed name may open this library too. But if no Python source names it
        # and a binary calls dlopen, assume that it is for that binary.
        if named or not any(binary.image.calls_dlopen for binary in context.files.own):
            for source, call in context.contents.calls():
                if call.name_source is NameSource.COMPUTED and not _only_asks_the_system(source):
                    yield Opening(source, name, found)


def may_open_any(contents: Contents, naming: Naming, included: Iterable[str]) -> bool:
    """Return whether the package's Python source may open any of the --include libraries."""
    for name in map(naming.as_needed, map(posixpath.basename, included)):
        for _, call in contents.calls():
            asked = naming.as_needed(call.name)
            is_a_stem = call.name_source is NameSource.OF_THE_SYSTEM
            if is_a_stem and family(name) == family(naming.prefix + asked):
                return True
            if call.name_source is NameSource.COMPUTED or may_mean(asked, name):
                return True
    return False


def may_mean(asked: str, included: str) -> bool:
    """Return whether `asked`, a library name in Python source, may refer to the file `included`.

    For example, libz.so may refer to libz.so.1.
    """
    return bool(asked) and DlopenName(asked).may_be(included)


def _only_asks_the_system(source: Member) -> bool:
    """Return whether a Python file calls find_library, and otherwise opens only computed names.

    The computed names are then taken to be what find_library returned.
    """
    assert source.python
    name_sources = {call.name_source for call in source.python.calls}
    return name_sources == {NameSource.OF_THE_SYSTEM, NameSource.COMPUTED}
