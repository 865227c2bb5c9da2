"""The hash in a copy's name. Equal files with other dependencies are not equal."""

import hashlib
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from wheelfix.model.closure import components
from wheelfix.model.graph import SharedObject

# Up to this many, all the needs below a library are spelt out, as its published name depends on
# that. To do so for each library of a larger graph would cost the square of its size.
_MOST_SPELT_OUT = 512


def _hash(lines: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode(errors="surrogateescape")).hexdigest()


class Fingerprints:
    def __init__(
        self,
        below: Mapping[SharedObject, Sequence[tuple[str, SharedObject]]],
        digest: Callable[[SharedObject], str],
    ) -> None:
        """`below` has each binary's needed names, with their libraries."""
        self._below, self._digest = below, digest
        self._needs: dict[SharedObject, frozenset[str]] = {}  # of those that have few below them
        self._summaries: dict[SharedObject, str] = {}  # of all

    def of(self, library: SharedObject) -> str:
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
        """All that it loads has been summed up before."""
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
