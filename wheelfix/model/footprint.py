"""What one package brings into the process of the Python that imports it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from wheelfix.model.graph import Link, SharedObject


class ImportFootprint(NamedTuple):
    project: str
    links: Sequence[Link]  # each need once
    answering: Mapping[str, Sequence[SharedObject]]  # the libraries that each name then gives
    # The libraries of other packages that any of its binaries uses: each one's owner and label.
    borrowed: frozenset[tuple[str, str]] = frozenset()
    opened: Sequence[Link] = ()  # what its vendored copies may open under a plain name
    is_always_first: bool = False  # it is Python itself
