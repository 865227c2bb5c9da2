"""Tell which CPU a static archive of Mach-O objects is for."""

from collections.abc import Iterator

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.macho.slices import Cpu, thin_cpu
from wheelfix.host.source import Source, require_range

_MAGIC = b"!<arch>\n"
_MEMBER_HEADER_BYTES = 60
_LONG_NAME = b"#1/"  # then the length of a name that comes before the member's contents


def archive_cpu(source: Source) -> Cpu | None:
    """Return the CPU that the Mach-O objects in a static archive (.a) are for.

    Return None if the file is no archive, has no Mach-O objects, or mixes CPUs.
    """
    if source.size < len(_MAGIC) or source.read(0, len(_MAGIC)) != _MAGIC:
        return None
    cpus = {cpu.arch: cpu for head in _member_heads(source) if (cpu := thin_cpu(head))}
    return cpus.popitem()[1] if len(cpus) == 1 else None


def _member_heads(source: Source) -> Iterator[bytes]:
    offset = len(_MAGIC)
    while offset < source.size:
        header = source.read(offset, _MEMBER_HEADER_BYTES)
        offset += _MEMBER_HEADER_BYTES
        size = _number(header[48:58])
        name_size = _number(header[3:16]) if header.startswith(_LONG_NAME) else 0
        require_range(source, offset, size)
        if name_size < size:
            yield source.read(offset + name_size, min(12, size - name_size))
        offset += size + size % 2


def _number(field: bytes) -> int:
    if not field.strip().isdigit():
        raise DamagedBinaryError("one of its members has a malformed header")
    return int(field)
