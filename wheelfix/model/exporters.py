"""Find which of many binaries export a symbol."""

from collections.abc import Iterable, Sequence

from wheelfix.model.graph import SharedObject


class Exporters:
    """Looks up the binaries that export a symbol.

    It asks each binary in turn, until that has cost as much as an index of all their symbols would.
    Then it builds the index.
    """

    def __init__(self, binaries: Iterable[SharedObject]) -> None:
        self._binaries = list(dict.fromkeys(binaries))
        self._allowance = sum(len(binary.image.exports) for binary in self._binaries)
        self._by_name: dict[str, list[SharedObject]] = {}
        self._is_complete = False

    def of(self, name: str) -> Sequence[SharedObject]:
        """Return the binaries that export the symbol `name`, in the order that they were given.

        Symbol versions are ignored.
        """
        if name not in self._by_name and not self._is_complete:
            self._allowance -= len(self._binaries)
            if self._allowance < 0:
                self._index_all()
            else:
                self._by_name[name] = [b for b in self._binaries if name in b.image.exports]
        return self._by_name.get(name, ())

    def _index_all(self) -> None:
        self._by_name, self._is_complete = {}, True
        for binary in self._binaries:
            for name in binary.image.exports:
                self._by_name.setdefault(name, []).append(binary)
