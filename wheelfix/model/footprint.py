"""What one package brings into the process of the Python that imports it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from wheelfix.model.graph import Link, SharedObject


class ImportFootprint(NamedTuple):
    """The libraries that importing one package loads, and the names that they are loaded under.

    The footprints of two packages are compared to find a name that they use for different files.
    """

    project: str
    links: Sequence[Link]  # one for each library that each binary needs
    libraries_by_name: Mapping[str, Sequence[SharedObject]]  # the loaded libraries under each name
    # The (owning project, label) of each library of another package that its binaries use.
    used_from_others: frozenset[tuple[str, str]] = frozenset()
    opened: Sequence[Link] = ()  # its hash-named copies' dlopen links to libraries in the package
    is_always_first: bool = False  # true for the footprint of Python itself
