"""Step from one container of GPU code to the next.

No read goes back by more than a few bytes, so a file can be walked while it streams by.
"""

import re
from collections.abc import Iterator

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.gpu import cuda, hip
from wheelfix.formats.gpu.container import Container
from wheelfix.host.source import Source, round_up

_READERS = {
    cuda.MAGIC: cuda.read_fat_binary,
    hip.MAGIC: hip.read_bundle,
    hip.COMPRESSED_MAGIC: hip.read_compressed_bundle,
}
_BUNDLE_ALIGNMENT = 4096
_ALLOWANCE, _COST_OF_A_READ = 96 << 20, 200


class RationedSource:
    """A wrapper of a source that raises DamagedBinaryError once too much has been read from it.

    It bounds the time that a walk takes, however many headers a file claims to have.
    """

    def __init__(self, source: Source) -> None:
        self._source, self._left = source, _ALLOWANCE
        self.size = source.size

    @property
    def is_spent(self) -> bool:
        """Whether every further read will fail."""
        return self._left < 0

    def read(self, offset: int, size: int) -> bytes:
        """Return exactly `size` bytes, or raise DamagedBinaryError."""
        self._left -= size + _COST_OF_A_READ
        if self.is_spent:
            raise DamagedBinaryError("it has too many entries")
        return self._source.read(offset, size)


def containers(source: RationedSource, at: int, end: int) -> Iterator[Container]:
    """Yield the containers between two offsets. Raise DamagedBinaryError at anything else."""
    while at < end:
        head = source.read(at, max(1, min(len(hip.MAGIC), source.size - at)))
        if not head[0]:
            padding = source.read(at, min(_BUNDLE_ALIGNMENT, source.size - at))
            at += len(padding) - len(padding.lstrip(b"\0"))
            continue
        read = next((read for magic, read in _READERS.items() if head.startswith(magic)), None)
        if not read:
            raise DamagedBinaryError("its section holds data of an unknown format")
        container = read(source, at)
        if container.end > end:
            raise DamagedBinaryError("an object file's code runs past the end of its section")
        yield container
        at = container.end


def find_container(block: bytes, start: int) -> int | None:
    """Return the first offset from `start` on at which a container seems to begin, or None.

    HIP code is looked for only at `start` and at page boundaries, so `block` must begin at one.
    """
    found = re.compile(re.escape(cuda.MAGIC)).search(block, start)  # twice as fast as find
    end = found.start() if found else len(block)
    for at in (start, *range(round_up(start, _BUNDLE_ALIGNMENT), end, _BUNDLE_ALIGNMENT)):
        if block.startswith((hip.MAGIC, hip.COMPRESSED_MAGIC), at):
            return at
    return end if found else None
