"""Give a copied library a made-up SONAME in the binaries that open it with dlopen.

Under its original name, the call could get another package's library, and another package that
needs that name could get the copy.
"""

import hashlib
from base64 import b32encode
from collections.abc import Sequence

from wheelfix.formats.reading import format_of
from wheelfix.model.graph import Graph, Link, SharedObject
from wheelfix.model.resources import Overwrite
from wheelfix.names import normalise_project
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.resources.name_strings import find_name

_FEWEST_CHANGED = 3


def name_overwrites(
    context: Context, graph: Graph, links: Sequence[Link], private: str
) -> dict[SharedObject, list[Overwrite]]:
    """Map each binary that dlopens a copied library to string edits that rename it `private`.

    `links` are the dlopen calls for the library. The result is empty unless they all use one name,
    and every string that may name it, in any binary of the repaired package, can be changed.
    """
    name, copy = links[0].name, links[0].library
    if any({link.name, *link.aliases} != {name} for link in links):
        return {}
    if _is_named_elsewhere(context, graph, links):
        return {}
    linkers = {link.user for link in graph.links if not link.opened and link.intended is copy}
    overwrites = {}
    for user in {link.user for link in links}:
        if not (offsets := _dlopen_arguments(context, user, name, user in linkers)):
            return {}
        overwrites[user] = [Overwrite(at, name, private, "ascii", "needed") for at in offsets]
    return overwrites


def _is_named_elsewhere(context: Context, graph: Graph, links: Sequence[Link]) -> bool:
    """May a string in some other binary name the library that the dlopen calls `links` open?

    The package's binaries and the copied libraries are searched, except the callers in `links` and
    those known to open another library by that name.
    """
    name, copy = links[0].name, links[0].library
    known = {k.user for k in graph.links if k.opened and k.name == name and k.intended is not copy}
    known.update(link.user for link in links)
    others = (binary for binary in graph.shipped if binary not in known)
    return any(context.dlopen_names.may_name(binary, name) for binary in others)


def opens_only_constant_names(context: Context) -> bool:
    """Do the package's own binaries pass dlopen only the library names among their strings?

    True only if the machine code of each one that calls dlopen shows that it computes no name.
    """
    callers = (binary for binary in context.files.own if binary.image.calls_dlopen)
    return all(_opens_only_its_strings(context, binary) for binary in callers)


def _opens_only_its_strings(context: Context, binary: SharedObject) -> bool:
    names = {each.path if each.directory else each.name for each in binary.image.dlopen_names}
    with context.open(binary) as source:
        strings = [each for name in names for each in find_name(source, binary.image.arch, name)]
        return format_of(source).dlopen_only_gets(
            source, context.system.archs[0], [string.offset for string in strings]
        )


def private_name(context: Context, name: str, digest: str) -> str:
    """Return a name as long as `name`, such as lib0XK2M.so, hashed from project and `digest`.

    The equal length lets it overwrite `name` in a binary. `digest` is the hash of the library's
    file. Return "" if `name` is too short or is not ASCII.
    """
    prefix, suffix = context.naming.prefix, context.naming.suffixes[0]
    length = len(name) - len(prefix) - len(suffix)
    if length < _FEWEST_CHANGED or not name.isascii():
        return ""
    seed = f"{normalise_project(context.contents.project)} {name} {digest}".encode()
    letters = b32encode(hashlib.shake_256(seed).digest(length)).decode()
    # The leading 0 avoids a clash: few real libraries have a digit straight after "lib".
    return f"{prefix}0{letters[: length - 1]}{suffix}"


def _dlopen_arguments(
    context: Context, user: SharedObject, name: str, is_loaded: bool
) -> list[int]:
    """Return the file offsets of the strings `name` in a binary, if all go only to dlopen.

    Return [] if any has another use or cannot be overwritten. `is_loaded` says that the binary also
    links to the library.
    """
    with context.open(user) as source:
        strings = find_name(source, user.image.arch, name)
        for offset, encoding, free in strings:
            if encoding != "ascii" or free < len(name):
                return []
            # After a tail call, dlopen does not use this binary's search paths, so it finds the
            # copy only if that is loaded already.
            if not format_of(source).only_goes_to_dlopen(
                source, context.system.archs[0], offset, tail_calls=is_loaded
            ):
                return []
    return [string.offset for string in strings]
