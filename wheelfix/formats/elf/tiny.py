"""Make a shared library with no code, which only loads another library or tests patchelf."""

from wheelfix.formats.elf.cpus import CPUS
from wheelfix.formats.elf.layout import (
    DT,
    ET_DYN,
    PF_R,
    PF_W,
    PT,
    SHF_ALLOC,
    SHF_WRITE,
    SHT,
    Codec,
    Header,
    ProgramHeader,
    Section,
)
from wheelfix.model.binary import Linkage

_ELFCLASS32, _ELFCLASS64 = 1, 2
_ELFDATA2LSB, _ELFDATA2MSB = 1, 2
_EV_CURRENT = 1
_SECTIONS = (".hash", ".dynsym", ".dynstr", ".dynamic", ".data", ".bss", ".shstrtab")
_BSS_BYTES = 64


def tiny_library(arch: str, abi_flags: int, linkage: Linkage, page: int) -> bytes:
    """Return the bytes of a library with just the SONAME, DT_NEEDED and search paths of `linkage`.

    It has no code or symbols. The search paths go in DT_RPATH. `abi_flags` is the header's e_flags,
    and `page` is the alignment of its segments.
    """
    cpu = CPUS[arch]
    elf_class = _ELFCLASS64 if cpu.wide else _ELFCLASS32
    byte_order = _ELFDATA2MSB if cpu.order == ">" else _ELFDATA2LSB
    ident = b"\x7fELF" + bytes([elf_class, byte_order, _EV_CURRENT]) + bytes(9)
    codec = Codec(ident)
    strings, tags = _strings(linkage)
    # The hash table has one empty bucket, for the null symbol. Only s390x has 8-byte words in it.
    word = 8 if arch == "s390x" else 4
    one = (1).to_bytes(word, codec.byte_order)
    hashes, symbols = one * 2 + bytes(2 * word), bytes(codec.symbol.size)

    image = bytearray(codec.header.size + 4 * codec.program.size)

    def append(data: bytes) -> int:
        image.extend(bytes(-len(image) % 16) + data)
        return len(image) - len(data)

    hashes_at, symbols_at, strings_at = append(hashes), append(symbols), append(strings)
    read_only = len(image)
    tags += [(DT.HASH, hashes_at), (DT.SYMTAB, symbols_at), (DT.SYMENT, len(symbols))]
    tags += [(DT.STRTAB, strings_at), (DT.STRSZ, len(strings)), (DT.NULL, 0)]
    dynamic = b"".join(codec.dynamic.pack(*tag) for tag in tags)
    dynamic_at, data_at = append(dynamic), append(b"made by wheelfix")
    end = len(image)
    names = b"\0" + b"".join(name.encode() + b"\0" for name in _SECTIONS)
    names_at = append(names)

    address, writable = page + dynamic_at, SHF_ALLOC | SHF_WRITE
    rows = [
        (SHT.HASH, SHF_ALLOC, hashes_at, hashes_at, len(hashes), 2, 0, 8, word),
        (SHT.DYNSYM, SHF_ALLOC, symbols_at, symbols_at, len(symbols), 3, 1, 8, len(symbols)),
        (SHT.STRTAB, SHF_ALLOC, strings_at, strings_at, len(strings), 0, 0, 1, 0),
        (SHT.DYNAMIC, writable, address, dynamic_at, len(dynamic), 3, 0, 8, codec.dynamic.size),
        (SHT.PROGBITS, writable, page + data_at, data_at, end - data_at, 0, 0, 8, 0),
        (SHT.NOBITS, writable, page + end, end, _BSS_BYTES, 0, 0, 8, 0),
        (SHT.STRTAB, 0, 0, names_at, len(names), 0, 0, 1, 0),
    ]  # fmt: skip
    sections = [Section(*[0] * 10)]
    for name, row in zip(_SECTIONS, rows, strict=True):
        sections.append(Section(names.index(f"\0{name}\0".encode()) + 1, *row))
    sections_at = append(b"".join(codec.section.pack(*section) for section in sections))

    size, length, rights = end - dynamic_at, len(dynamic), PF_R | PF_W
    programs = [
        ProgramHeader(PT.LOAD, PF_R, 0, 0, 0, read_only, read_only, page),
        ProgramHeader(PT.LOAD, rights, dynamic_at, address, address, size, size + _BSS_BYTES, page),
        ProgramHeader(PT.DYNAMIC, rights, dynamic_at, address, address, length, length, 8),
        ProgramHeader(PT.GNU_STACK, rights, 0, 0, 0, 0, 0, 16),
    ]  # fmt: skip
    header = Header(
        ident, ET_DYN, cpu.machine, _EV_CURRENT, 0, codec.header.size, sections_at, abi_flags,
        codec.header.size, codec.program.size, len(programs),
        codec.section.size, len(sections), len(sections) - 1,
    )  # fmt: skip
    start = codec.header.pack(*header) + b"".join(map(codec.pack_program, programs))
    return start + image[len(start) :]


def _strings(linkage: Linkage) -> tuple[bytes, list[tuple[int, int]]]:
    """Return the dynamic string table for a linkage, and the dynamic entries that refer to it."""
    values = [(DT.NEEDED, name) for name in linkage.needed]
    values += [(DT.SONAME, linkage.name or ""), (DT.RPATH, ":".join(linkage.search_paths))]
    table, tags = b"\0", list[tuple[int, int]]()
    for tag, text in values:
        if text:
            tags.append((tag, len(table)))
            table += text.encode(errors="surrogateescape") + b"\0"
    return table, tags
