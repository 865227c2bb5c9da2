"""A table of NUL-terminated names, as both formats keep their symbols' in."""

from collections.abc import Sequence

from wheelfix.errors import DamagedBinaryError

_BATCH = 64


class StringTable:
    def __init__(self, data: bytes) -> None:
        # Latin-1 keeps every offset, and is decoded once instead of once for each name.
        self.text = data.decode("latin-1")
        # Names may overlap, so a hostile file could otherwise take quadratic time and memory.
        self._budget = 64 * len(data) + (1 << 20)

    def at(self, offsets: Sequence[int]) -> list[str]:
        text, end, found = self.text, self.text.index, []
        for start in range(0, len(offsets), _BATCH):
            try:
                batch = [text[at : end("\0", at)] for at in offsets[start : start + _BATCH]]
            except ValueError:
                raise DamagedBinaryError("a name lies outside its string table") from None
            self._budget -= sum(map(len, batch))
            if self._budget < 0:
                raise DamagedBinaryError("its names overlap beyond what any linker writes")
            found += batch
        return found
