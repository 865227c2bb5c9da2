"""The Pythons that a package can be installed for, by its tags and Requires-Python."""

import re
from collections.abc import Iterable

from wheelfix.model.fixes import NarrowPythons
from wheelfix.model.package import Contents
from wheelfix.model.pythons import CPYTHON, NEWEST, OLDEST_MAINTAINED, Python, admitted_by
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context

_CONDA_ABI = r"python_abi \S+ \S*_(cp3(\d+)[mt]?)"
_SITE_OF_A_VERSION = r"/python3\.(\d+)t?/[^/]+$"


def tagged_pythons(contents: Contents) -> list[Python]:
    """Return the Pythons that a wheel's tags, or a conda package's python_abi, admit.

    Once the package is installed, only the Python of its environment counts.
    """
    abis = filter(None, (re.fullmatch(_CONDA_ABI, text) for text in contents.requirements))
    interpreters = contents.interpreters or [f"cp3{abi[2]}-{abi[1]}" for abi in abis]
    pythons = sorted({python for each in interpreters for python in admitted_by(each)})
    if not contents.traits.is_installed or len(pythons) == 1:
        return pythons
    site = re.search(_SITE_OF_A_VERSION, contents.site_packages)
    return [python for python in pythons if site and python.minor == int(site[1])]


def installable(contents: Contents, pythons: Iterable[Python]) -> list[Python]:
    """Return those of the Pythons that Requires-Python allows."""
    return [python for python in pythons if may_be_installed_for(contents, python.version)]


def may_be_installed_for(contents: Contents, python: str) -> bool:
    """Does Requires-Python allow this version of Python? It may be stricter than the tag."""
    if not contents.requires_python:
        return True
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        allowed = SpecifierSet(contents.requires_python)
    except InvalidSpecifier:
        return True  # pip, too, ignores a Requires-Python that it cannot parse
    return any(f"{python.removesuffix('t')}.{micro}" in allowed for micro in (0, 99))


def is_meant(contents: Contents, python: Python) -> bool:
    """Is it a Python that the package's users have, and that its maker means it for?

    One that is not released yet is not. Nor is 3.12 under py311: pip admits it, but a project that
    uses such tags publishes a wheel for each version. Nor is an unmaintained one under a bare py3.
    """
    tags = {interpreter.partition("-")[0] for interpreter in contents.interpreters}
    if not tags or f"py3{python.minor}" in tags or f"cp3{python.minor}" in tags:
        return True
    if python.minor < OLDEST_MAINTAINED and "py3" in tags and not contents.requires_python:
        return False
    return python.minor <= NEWEST and not all(re.fullmatch(r"py\d\d+", tag) for tag in tags)


def narrowed_to(context: Context, pythons: Iterable[Python]) -> tuple[NarrowPythons, ...]:
    """Return the fix that tags a wheel for these Pythons alone, in a tuple; or else no fix."""
    kept = installable(context.contents, pythons)
    are_plain = all(python.implementation == CPYTHON and not python.flags for python in kept)
    # A list of versions would shut out those to come, which the modules may serve.
    is_closed = bool(kept) and max(python.minor for python in kept) <= NEWEST
    if is_closed and are_plain and context.traits.has_tags and context.options.update_tags:
        return (NarrowPythons(frozenset(python.minor for python in kept)),)
    return ()


def spelt_out(pythons: Iterable[Python]) -> str:
    """Name some Pythons for a message, as in "Python 3.9, 3.10 and 3 more"."""
    first, *others = map(str, pythons)
    start = first.partition(" ")[0] + " "
    return listing([first, *(other.removeprefix(start) for other in others)], 3)
