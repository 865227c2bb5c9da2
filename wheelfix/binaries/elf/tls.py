"""Find thread-local storage that the loader must place at a fixed offset in every thread."""

import struct

from wheelfix.binaries.elf.layout import DT, PT, Layout
from wheelfix.platforms.cpus import CPUS

_DF_STATIC_TLS = 0x10


def static_tls_bytes(layout: Layout, arch: str) -> int:
    block, tags = layout.program(PT.TLS), layout.tags
    # GNU ld sets no flag on aarch64. Elsewhere it is also set for using libc's errno.
    flagged = tags.get(DT.FLAGS, 0) & _DF_STATIC_TLS or arch == "aarch64"
    if block and flagged and arch in CPUS and _refers_to_own_block(layout, CPUS[arch].tls_offset):
        return block.memory_size
    return 0


def _refers_to_own_block(layout: Layout, relocation_type: int) -> bool:
    tags, codec = layout.tags, layout.codec
    table, size, relative = (
        (DT.RELA, DT.RELASZ, DT.RELACOUNT) if DT.RELA in tags else (DT.REL, DT.RELSZ, DT.RELCOUNT)
    )
    addend = f"{codec.word_size}x" * (table is DT.RELA)
    row = struct.Struct(f"{codec.order}{codec.word_size}x{'Q' if codec.wide else 'I'}{addend}")
    skipped = tags.get(relative, 0)  # these come first, and are most of the table
    count = max(0, tags.get(size, 0) // row.size - skipped)
    data = layout.read_mapped(tags.get(table, 0) + skipped * row.size, count * row.size)
    split = 1 << (32 if codec.wide else 8)
    symbols = {
        info // split for (info,) in row.iter_unpack(data) if info % split == relocation_type
    }
    return any(index == 0 or _is_defined(layout, index) for index in symbols)


def _is_defined(layout: Layout, index: int) -> bool:
    row = layout.codec.symbol
    *_, section = row.unpack(
        layout.read_mapped(layout.tags.get(DT.SYMTAB, 0) + index * row.size, row.size)
    )
    return bool(section)
