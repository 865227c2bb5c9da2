"""The checksum in a PE file's optional header."""

from wheelfix.formats.pe.layout import CHECKSUM_AT, Layout
from wheelfix.host.source import Source, chunks

_MODULUS = 0xFFFF


def checksum_of(source: Source) -> int:
    """Compute the checksum that a PE file's header should have.

    It is the sum of the file's 16-bit words with end-around carry, leaving out the checksum field
    itself, plus the file's length.
    """
    layout = Layout(source)
    # 65536 is 1 modulo 65535, so a chunk read as one number has the same remainder as the sum of
    # its 16-bit words. That is much faster than adding the words.
    total = sum(
        int.from_bytes(chunk, "little") % _MODULUS for chunk in chunks(source, 0, source.size)
    )
    total -= layout.checksum << 8 * ((layout.start + CHECKSUM_AT) % 2)
    return ((total % _MODULUS or _MODULUS) + source.size) & 0xFFFF_FFFF
