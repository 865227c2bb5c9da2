"""Read a Mach-O export trie, the table in which dyld looks up a library's symbols."""

from collections.abc import Iterator, Mapping

from wheelfix.formats.macho.layout import LC, Layout

_UNVERSIONED = ("",)
_MOST_EMPTY_EDGES = 256  # the most edges with no text in one lookup. Only a cycle has more
_Edges = dict[str, tuple[str, int]]  # by its first letter, each edge's text and where it leads


class ExportTrie(Mapping[str, tuple[str, ...]]):
    """The symbols that a Mach-O slice exports, looked up in its trie on demand.

    A damaged node holds no symbols, as for dyld.
    """

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._nodes: dict[int, tuple[bool, _Edges]] = {}
        self._answers: dict[str, bool] = {}

    def __contains__(self, name: object) -> bool:
        assert isinstance(name, str)
        if name not in self._answers:
            self._answers[name] = self._has(name)
        return self._answers[name]

    def _has(self, name: str) -> bool:
        offset, rest, nodes = 0, name, self._nodes
        for _ in range(len(name) + _MOST_EMPTY_EDGES):
            is_symbol, edges = nodes.get(offset) or self._node(offset)
            if is_symbol and not rest:
                return True
            edge = edges.get(rest[:1])
            if edge is None or not rest.startswith(edge[0]):
                edge = edges.get("")  # Apple's linker leaves empty edges, which match any name
            if edge is None:
                return False
            offset, rest = edge[1], rest[len(edge[0]) :]
        return False

    def __getitem__(self, name: str) -> tuple[str, ...]:
        if name not in self:
            raise KeyError(name)
        return _UNVERSIONED

    def __iter__(self) -> Iterator[str]:
        pending, seen = [("", 0)], {0}
        while pending:
            name, offset = pending.pop()
            is_symbol, edges = self._node(offset)
            if is_symbol:
                yield name
            for text, child in edges.values():
                if child not in seen:
                    seen.add(child)
                    pending.append((name + text, child))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return any(True for _ in self)

    def _node(self, offset: int) -> tuple[bool, _Edges]:
        """Return whether a symbol ends at the node at this offset, and the node's edges."""
        if offset not in self._nodes:
            try:
                self._nodes[offset] = self._read_node(offset)
            except (IndexError, ValueError):
                self._nodes[offset] = False, {}
        return self._nodes[offset]

    def _read_node(self, offset: int) -> tuple[bool, _Edges]:
        symbol_bytes, at = self._number(offset)
        count, at = self._data[at + symbol_bytes], at + symbol_bytes + 1
        edges = {}
        for _ in range(count):
            end = self._data.index(0, at)
            text = self._data[at:end].decode("latin-1")
            child, at = self._number(end + 1)
            edges[text[:1]] = text, child
        return symbol_bytes > 0, edges

    def _number(self, at: int) -> tuple[int, int]:
        """Return the ULEB128 value at an offset, and the offset after it."""
        if (first := self._data[at]) < 0x80:
            return first, at + 1
        value = 0
        for index, byte in enumerate(self._data[at : at + 10]):
            value |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                return value, at + index + 1
        raise ValueError("a number does not end")


def read_export_trie(layout: Layout) -> ExportTrie | None:
    """Return a slice's export trie, or None if it has none, as before macOS 10.6."""
    for command in layout.all(LC.DYLD_EXPORTS_TRIE, LC.DYLD_INFO, LC.DYLD_INFO_ONLY):
        offset, size = command.fields("2I", 8 if command.kind == LC.DYLD_EXPORTS_TRIE else 40)
        if size:
            return ExportTrie(layout.source.read(offset, size))
    return None
