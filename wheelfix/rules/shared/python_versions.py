"""Work out which versions of Python may import an extension module."""

import re
from typing import NamedTuple

from wheelfix.model.graph import LoadGroup
from wheelfix.model.pythons import CPYTHON
from wheelfix.names import version_key
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared.admitted_pythons import installable, is_meant, tagged_pythons
from wheelfix.rules.shared.module_files import finds, has_version_in_its_name
from wheelfix.settings.symbol_lists import PYTHONS

_VERSIONED_SUFFIX = r"\.(?:cpython-|cp)3(\d+t?)-"
_VERSIONED_TAG, _STABLE_TAG = r"cp3\d+-cp3(\d+t?)", r"cp3(\d+)-abi3"


class Pythons(NamedTuple):
    """The versions of Python that an extension module is for."""

    admitted: tuple[str, ...] = ()  # only versions whose symbols wheelfix has a list of
    stable: str = ""  # the version whose stable ABI an abi3 tag promises, such as "3.9"; else ""


def pythons_of(context: Context, group: LoadGroup) -> Pythons:
    """Return the Python versions that may load the binaries in `group`.

    They come from the extension module's suffix, such as .cpython-311, or else from the wheel's
    tags. Versions whose symbols wheelfix has no list of are left out of `admitted`.
    """
    interpreters = context.contents.interpreters
    if suffix := re.search(_VERSIONED_SUFFIX, group.root.file_name):
        return Pythons(_listed([f"3.{suffix[1]}"]))
    exact = [f"3.{tag[1]}" for each in interpreters if (tag := re.fullmatch(_VERSIONED_TAG, each))]
    floors = [int(tag[1]) for each in interpreters if (tag := re.fullmatch(_STABLE_TAG, each))]
    if not floors:
        return Pythons(_listed(exact or _under_no_abi(context, group)))
    later = [python for python in PYTHONS if version_key(python) >= (3, min(floors))]
    with_the_gil = [python for python in later if not python.endswith("t")]
    return Pythons(_listed([*exact, *with_the_gil]), f"3.{min(floors)}" if later else "")


def _under_no_abi(context: Context, group: LoadGroup) -> list[str]:
    """Return the CPythons that import a module of a wheel whose tags, such as py3, name no ABI."""
    module = group.root
    if not module.is_module or has_version_in_its_name(module):
        return []
    contents = context.contents
    cpythons = (python for python in tagged_pythons(contents) if python.implementation == CPYTHON)
    importers = (p for p in cpythons if is_meant(contents, p) and finds(context, p, module))
    return [python.version for python in installable(contents, importers)]


def _listed(pythons: list[str]) -> tuple[str, ...]:
    return tuple(python for python in PYTHONS if python in pythons)
