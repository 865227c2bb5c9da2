"""Choose among installed libraries of one name, without comparing them anew for each binary."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from wheelfix.grouping import grouped
from wheelfix.model.binary import Import
from wheelfix.model.exporters import Exporters
from wheelfix.model.graph import Loaded, SharedObject


def _folders(path: str) -> Iterator[str]:
    """Yield the path itself, and then each folder above it."""
    while path:
        yield path
        path = path.rpartition("/")[0]
    yield ""


class SameNameLibraries:
    """Installed library files that match one needed name, with cached ways to choose among them."""

    def __init__(self, builds: Iterable[Loaded]) -> None:
        self.builds = list(builds)
        self._defining_most: dict[frozenset[Import], SameNameLibraries] = {}
        self._like: dict[tuple[SharedObject, ...], SameNameLibraries] = {}

    def nearest_first(self, directory: str) -> Iterator[Loaded]:
        """Yield the builds, starting with the nearest to a binary in `directory`.

        The package's own come first, then those that share most of the path, then the least deep.
        """
        if len(self.builds) < 2:
            yield from self.builds
            return
        given = set()
        for is_outside in (False, True):
            for folder in _folders(directory):
                for build in self._under.get((is_outside, folder), ()):
                    if build not in given:
                        given.add(build)
                        yield build

    @cached_property
    def _under(self) -> dict[tuple[bool, str], list[Loaded]]:
        under: dict[tuple[bool, str], list[Loaded]] = {}
        for build in sorted(self.builds, key=lambda build: build.path.count("/")):
            is_outside = not build.binary.in_package
            for folder in _folders(build.path):
                under.setdefault((is_outside, folder), []).append(build)
        return under

    def restricted_to(self, binaries: Iterable[SharedObject]) -> "SameNameLibraries":
        """Return the builds that are among `binaries`, in their present order."""
        positions = sorted(at for binary in binaries for at in self._positions.get(binary, ()))
        return SameNameLibraries(self.builds[position] for position in positions)

    @cached_property
    def _positions(self) -> dict[SharedObject, list[int]]:
        return grouped(range(len(self.builds)), lambda position: self.builds[position].binary)

    def with_the_code_of(self, others: tuple[SharedObject, ...]) -> "SameNameLibraries":
        """Return the builds that have the same path, build ID or bytes as one of `others`."""
        if others not in self._like:
            alike = (binary for binary in self._positions if any(map(binary.same_code, others)))
            self._like[others] = self.restricted_to(alike)
        return self._like[others]

    def defining_most(self, imports: Sequence[Import]) -> "SameNameLibraries":
        """Return the builds that define the most of these symbols; all if none defines any."""
        offered = frozenset(symbol for symbol in imports if self._exporters.of(symbol.name))
        if offered not in self._defining_most:
            counts: Counter[SharedObject] = Counter()
            for symbol in offered:
                counts.update(b for b in self._exporters.of(symbol.name) if b.image.defines(symbol))
            most = max(counts.values(), default=0)
            best = self.restricted_to(binary for binary in counts if counts[binary] == most)
            self._defining_most[offered] = best if most else self
        return self._defining_most[offered]

    @cached_property
    def _exporters(self) -> Exporters:
        return Exporters(self._positions)

    @cached_property
    def are_all_alike(self) -> bool:
        """Whether all the builds have the same build ID, or all have the same bytes."""
        build_ids = {build.binary.image.build_id for build in self.builds}
        digests = {build.binary.member.sha256 for build in self.builds}
        return any(len(marks) == 1 and all(marks) for marks in (build_ids, digests))
