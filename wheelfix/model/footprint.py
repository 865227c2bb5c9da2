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
    # The libraries of other packages that any of its binaries uses: each one's owner and label.
    used_from_others: frozenset[tuple[str, str]] = frozenset()
    opened: Sequence[Link] = ()  # what its vendored copies may open under a plain name
    is_always_first: bool = False  # true for the footprint of Python itself
