"""Give a copy a private name in the binaries that open it with dlopen.

Under its plain name, the call could get another package's library, and another package's need
could get the copy.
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


def opened_name_overwrites(
    context: Context, graph: Graph, links: Sequence[Link], digest: str
) -> list[tuple[SharedObject, Overwrite]]:
    """The overwrites for the links that open the copy with this digest, each with its binary.

    There are none unless all that names the copy can get the new name.
    """
    name, copy, users = links[0].name, links[0].library, {link.user for link in links}
    private = _private_name(context, name, digest)
    if not private or any({link.name, *link.aliases} != {name} for link in links):
        return []
    of_namesakes = {
        k.user for k in graph.links if k.opened and k.name == name and k.meant is not copy
    }
    others = (each for each in graph.shipped if each not in users and each not in of_namesakes)
    if any(context.dlopen_names.may_name(each, name) for each in others):
        return []
    linkers = {link.user for link in graph.links if not link.opened and link.meant is copy}
    overwrites = []
    for user in users:
        if not (offsets := _dlopen_arguments(context, user, name, user in linkers)):
            return []
        overwrites += [(user, Overwrite(at, name, private, "ascii", "needed")) for at in offsets]
    # A name that the package works out finds the copy by its SONAME, and may be this one.
    callers = (binary for binary in context.files.own if binary.image.calls_dlopen)
    return overwrites if all(_opens_only_its_strings(context, each) for each in callers) else []


def _opens_only_its_strings(context: Context, binary: SharedObject) -> bool:
    names = {each.path if each.directory else each.name for each in binary.image.dlopen_names}
    with context.open(binary) as source:
        strings = [each for name in names for each in find_name(source, binary.image.arch, name)]
        return format_of(source).dlopen_only_gets(
            source, context.system.archs[0], [string.offset for string in strings]
        )


def _private_name(context: Context, name: str, digest: str) -> str:
    """It is as long as the plain one, and still looks like a library's."""
    prefix, suffix = context.naming.prefix, context.naming.suffixes[0]
    length = len(name) - len(prefix) - len(suffix)
    if length < _FEWEST_CHANGED or not name.isascii():
        return ""
    seed = f"{normalise_project(context.contents.project)} {name} {digest}".encode()
    letters = b32encode(hashlib.shake_256(seed).digest(length)).decode()
    # Few real names have a digit there.
    return f"{prefix}0{letters[: length - 1]}{suffix}"


def _dlopen_arguments(
    context: Context, user: SharedObject, name: str, is_loaded: bool
) -> list[int]:
    """The offsets of the name's strings, if they serve for nothing else."""
    with context.open(user) as source:
        strings = find_name(source, user.image.arch, name)
        for offset, encoding, free in strings:
            if encoding != "ascii" or free < len(name):
                return []
            # A tail call does not search the user's paths, so it finds only a loaded copy.
            if not format_of(source).only_goes_to_dlopen(
                source, context.system.archs[0], offset, tail_calls=is_loaded
            ):
                return []
    return [string.offset for string in strings]
