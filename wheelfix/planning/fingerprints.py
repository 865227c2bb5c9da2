"""Compute the hash in a copied library's name, which covers the file and its dependencies."""

import hashlib
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from wheelfix.model.closure import components
from wheelfix.model.graph import SharedObject

# A library with up to this many direct and indirect dependency links gets a hash of the whole list,
# which must not change: published wheels have names made that way. A larger one uses its
# dependencies' summaries, since the lists would take quadratic time.
_MOST_SPELT_OUT = 512


def _hash(lines: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode(errors="surrogateescape")).hexdigest()


class Fingerprints:
    """Computes the hash for a library's new name, from its bytes and those of its dependencies.

    Two identical files get different hashes if they load different builds of a dependency.
    """

    def __init__(
        self,
        below: Mapping[SharedObject, Sequence[tuple[str, SharedObject]]],
        digest: Callable[[SharedObject], str],
    ) -> None:
        """`below` maps each binary to its (needed name, library) pairs; `digest` hashes one."""
        self._below, self._digest = below, digest
        # For a library with at most _MOST_SPELT_OUT links at or below it: one line for each link.
        self._needs: dict[SharedObject, frozenset[str]] = {}
        # For every library hashed so far: one hash that covers all the links at or below it.
        self._summaries: dict[SharedObject, str] = {}

    def of(self, library: SharedObject) -> str:
        """Return a hex digest of a library and its direct and indirect dependencies in `below`."""
        for component in components(self._unknown([library]), self._unknown_below):
            self._sum_up(component)
        if library in self._needs:
            return _hash([self._digest(library), *sorted(self._needs[library])])
        return _hash([self._digest(library), self._summaries[library]])

    def _unknown(self, binaries: Iterable[SharedObject]) -> Iterator[SharedObject]:
        return (binary for binary in binaries if binary not in self._summaries)

    def _unknown_below(self, binary: SharedObject) -> Iterator[SharedObject]:
        return self._unknown(library for _, library in self._below.get(binary, ()))

    def _sum_up(self, component: list[SharedObject]) -> None:
        """Compute and store the hash of a dependency cycle, or of one library that is in none.

        The libraries that it needs, outside the cycle, must have been hashed already.
        """
        needs, lower = set(), set()
        for binary in component:
            for name, library in self._below.get(binary, ()):
                file_name = posixpath.basename(name)
                needs.add(f"{self._digest(binary)} {file_name} {self._digest(library)}")
                lower.add(library)
        lower.difference_update(component)
        summary = _hash(sorted({*needs, *(self._summaries[library] for library in lower)}))
        self._summaries.update(dict.fromkeys(component, summary))
        if all(library in self._needs for library in lower):
            needs.update(*(self._needs[library] for library in lower))
            if len(needs) <= _MOST_SPELT_OUT:
                self._needs.update(dict.fromkeys(component, frozenset(needs)))
