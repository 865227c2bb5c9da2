"""The DLLs that every user has: those of Windows, and those that come with a wheel's Python."""

import re
from collections.abc import Iterator

from wheelfix.model.package import Contents
from wheelfix.names import matches_any
from wheelfix.settings.libraries import Libraries, LibraryRole

_STABLE_TAG = r"cp3(\d+)-abi3"
_MOST_MINOR = 99


def is_in_no_folder(libraries: Libraries, name: str) -> bool:
    """Is the name an API set or a Known DLL, which Windows loads without searching?"""
    return libraries.has_role(name, LibraryRole.LIBC)


def comes_with_python(libraries: Libraries, name: str, contents: Contents) -> bool:
    """Does every Python that can install this wheel come with the DLL?

    The answer is no in a conda environment, where it comes from a package like any other DLL.
    """
    if contents.traits.shares_prefix:
        return False
    if libraries.has_role(name, LibraryRole.PYTHON):
        return True
    # A package with no tags is taken to be for an ordinary Python, and not for a debug build.
    is_debug = libraries.has_role(name, LibraryRole.DEBUG_RUNTIME) and any(_oldest_tags(contents))
    if not is_debug and not libraries.has_role(name, LibraryRole.WITH_PYTHON):
        return False
    globs = [glob for family in libraries.families_of([name]) for glob in family.pythons]
    return all(matches_any(tag, globs) for tag in _oldest_tags(contents))


def _oldest_tags(contents: Contents) -> Iterator[str]:
    """Yield the wheel's tags, such as cp39-abi3-win_amd64, leaving out the platform `any`.

    The Python version of an abi3 tag is raised to the oldest that Requires-Python allows.
    """
    for interpreter in contents.interpreters:
        if stable := re.fullmatch(_STABLE_TAG, interpreter):
            interpreter = f"cp3{_oldest_allowed(int(stable[1]), contents.requires_python)}-abi3"
        for platform in contents.platforms:
            if platform != "any":
                yield f"{interpreter}-{platform}"


def _oldest_allowed(minor: int, requires_python: str) -> int:
    """Return the oldest minor version of Python 3, from `minor` on, that Requires-Python allows."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        allowed = SpecifierSet(requires_python)
    except InvalidSpecifier:
        return minor  # pip also ignores an invalid Requires-Python
    return next((each for each in range(minor, _MOST_MINOR) if f"3.{each}.99" in allowed), minor)
