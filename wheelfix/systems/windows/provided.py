"""The DLLs that every user has: those of Windows, and those that come with a wheel's Python."""

from collections.abc import Iterator

from wheelfix.model.package import Contents
from wheelfix.names import matches_any
from wheelfix.patterns import lazy_pattern
from wheelfix.settings.libraries import Libraries, LibraryRole

_STABLE_TAG = lazy_pattern(r"cp3(\d+)-abi3")
_MOST_MINOR = 99


def is_in_no_folder(libraries: Libraries, name: str) -> bool:
    """The loader knows API sets and Known DLLs, and never searches for them."""
    return libraries.has_role(name, LibraryRole.LIBC)


def comes_with_python(libraries: Libraries, name: str, contents: Contents) -> bool:
    """In a conda environment it comes from a package, like any other."""
    if contents.traits.shares_prefix:
        return False
    if libraries.has_role(name, LibraryRole.PYTHON):
        return True
    if not libraries.has_role(name, LibraryRole.WITH_PYTHON):
        return False
    globs = [glob for family in libraries.families_of([name]) for glob in family.pythons]
    return all(matches_any(tag, globs) for tag in _oldest_tags(contents))


def _oldest_tags(contents: Contents) -> Iterator[str]:
    for interpreter in contents.interpreters:
        if stable := _STABLE_TAG.fullmatch(interpreter):
            interpreter = f"cp3{_oldest_allowed(int(stable[1]), contents.requires_python)}-abi3"
        for platform in contents.platforms:
            if platform != "any":
                yield f"{interpreter}-{platform}"


def _oldest_allowed(minor: int, requires_python: str) -> int:
    """Requires-Python may be stricter than the tag."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        allowed = SpecifierSet(requires_python)
    except InvalidSpecifier:
        return minor  # as pip has it
    return next((each for each in range(minor, _MOST_MINOR) if f"3.{each}.99" in allowed), minor)
