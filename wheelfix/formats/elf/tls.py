"""Find thread-local storage that the loader must place at a fixed offset in every thread."""

import struct

from wheelfix.formats.elf.cpus import CPUS
from wheelfix.formats.elf.image import ThreadLocal
from wheelfix.formats.elf.layout import DT, PT, Layout
from wheelfix.formats.strings import StringTable

_DF_STATIC_TLS = 0x10


def read_thread_local(layout: Layout, arch: str, names: StringTable) -> ThreadLocal:
    """Return the size of a file's TLS block, and which blocks it needs in static TLS."""
    block, tags = layout.program(PT.TLS), layout.tags
    size = block.memory_size if block else 0
    flag_may_be_missing = size > 0 and arch == "aarch64"  # GNU ld omits DF_STATIC_TLS on aarch64
    may_be_static = tags.get(DT.FLAGS, 0) & _DF_STATIC_TLS or flag_may_be_missing
    if not may_be_static or arch not in CPUS:
        return ThreadLocal(size)
    indexes, row = _symbols_of(layout, CPUS[arch].tls_offset), layout.codec.symbol
    addresses = (tags.get(DT.SYMTAB, 0) + index * row.size for index in sorted(indexes - {0}))
    symbols = [row.unpack(layout.read_mapped(address, row.size)) for address in addresses]
    return ThreadLocal(
        size,
        is_static=0 in indexes or any(section for _, _, section in symbols),
        static_imports=tuple(names.at([name for name, _, section in symbols if not section])),
    )


def _symbols_of(layout: Layout, relocation_type: int) -> set[int]:
    """Return the indexes of the symbols that relocations of this type refer to."""
    tags, codec = layout.tags, layout.codec
    if DT.RELA in tags:
        table, size, relative, addend = DT.RELA, DT.RELASZ, DT.RELACOUNT, f"{codec.word_size}x"
    else:
        table, size, relative, addend = DT.REL, DT.RELSZ, DT.RELCOUNT, ""
    row = struct.Struct(f"{codec.order}{codec.word_size}x{'Q' if codec.wide else 'I'}{addend}")
    skipped = tags.get(relative, 0)  # relative relocations come first, and are most of the table
    count = max(0, tags.get(size, 0) // row.size - skipped)
    data = layout.read_mapped(tags.get(table, 0) + skipped * row.size, count * row.size)
    split = 1 << (32 if codec.wide else 8)
    return {info // split for (info,) in row.iter_unpack(data) if info % split == relocation_type}
