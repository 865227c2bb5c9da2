"""What a symbol's name tells of the interface that it belongs to."""

import re

# The Itanium ABI's prefix, with that of a vtable, a thunk or the like, and a method's qualifiers.
_FIRST_NAME = r"_?_Z(?:T[A-Z]|T[hv](?:n?\d+_)+|GV)?Z?N?[rVK]*[RO]?(\d{1,4})"
_OF_THE_RUNTIME = ("__gnu_cxx", "__gnu_debug", "__cxxabiv1")


def is_cxx(name: str) -> bool:
    """Return whether a symbol is C++, and not a part of the C++ runtime or standard library."""
    return name.startswith("?") or bool(_outermost_name(name))


def namespace_of(name: str) -> str:
    """Return the outermost namespace of a C++ symbol, or a C symbol's prefix up to its first "_".

    Return "" for a symbol of the C++ standard library, or for one with no such prefix.
    """
    if name.startswith("_"):
        return _outermost_name(name)
    prefix, underscore, _ = name.partition("_")
    return prefix + underscore if underscore else ""


def _outermost_name(name: str) -> str:
    if not (match := re.match(_FIRST_NAME, name)):
        return ""
    found = name[match.end() : match.end() + int(match[1])]
    return "" if found in _OF_THE_RUNTIME else found
