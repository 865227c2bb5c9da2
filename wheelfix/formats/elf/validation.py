"""Look at an ELF file as the kernel and the dynamic loaders do before they run it."""

import struct
from collections.abc import Iterator

from wheelfix.formats.elf.flaws import ONLY_IN_LIBRARIES, ONLY_IN_PROGRAMS, Flaw
from wheelfix.formats.elf.layout import (
    DF_1_NODEFLIB,
    DF_1_NOOPEN,
    DT,
    ET_EXEC,
    PF_W,
    PF_X,
    PT,
    RELOCATION_SIZES,
    SHF_ALLOC,
    SHF_EXECINSTR,
    Layout,
)
from wheelfix.formats.elf.relocations import relocation_flaws
from wheelfix.formats.elf.symbols import Tables
from wheelfix.model.binary import Role

_GNU_ABI, _HIGHEST_GNU_ABI_VERSION = 3, 3
_LONGEST_PATH = 4096
_TABLE_SIZES = RELOCATION_SIZES | {DT.INIT_ARRAY: DT.INIT_ARRAYSZ, DT.FINI_ARRAY: DT.FINI_ARRAYSZ}
# On these CPUs, a function's address is that of a descriptor among the data.
_HAS_DESCRIPTORS = ("ppc64",)
# On these CPUs glibc has never written to the dynamic section, so it may be read-only.
_LEAVES_DYNAMIC_ALONE = ("riscv64",)


def find_flaws(layout: Layout, tables: Tables, arch: str, role: Role) -> frozenset[Flaw]:
    """Return the defects for which a loader would refuse the file, or crash on it."""
    is_program = role is Role.EXECUTABLE
    found = {*_header_flaws(layout), *_segment_flaws(layout), *_code_flaws(layout, arch)}
    if not layout.dynamic:
        found.add(Flaw.NO_DYNAMIC)
    elif is_program and not layout.program(PT.INTERP):
        # A static program relocates itself, with glibc code that asserts that it has no RPATH or
        # RUNPATH.
        if DT.RPATH in layout.tags or DT.RUNPATH in layout.tags:
            found.add(Flaw.STATIC_WITH_SEARCH_PATH)
    else:
        found.update(_dynamic_flaws(layout, arch, is_program))
        found.update(_table_flaws(layout, tables, arch))
    return frozenset(found - (ONLY_IN_LIBRARIES if is_program else ONLY_IN_PROGRAMS))


def _header_flaws(layout: Layout) -> Iterator[Flaw]:
    version, abi, abi_version, *padding = layout.header.ident[6:]
    highest = _HIGHEST_GNU_ABI_VERSION if abi == _GNU_ABI else 0
    if (version, layout.header.version) != (1, 1) or abi_version > highest or any(padding):
        yield Flaw.HEADER


def _segment_flaws(layout: Layout) -> Iterator[Flaw]:
    loads = layout.loads
    if not loads:
        yield Flaw.NO_SEGMENTS
        return
    addresses = [load.address for load in loads]
    if (addresses[0], addresses[-1]) != (min(addresses), max(addresses)):
        yield Flaw.SEGMENT_ORDER
    if any(load.file_size > load.memory_size for load in loads):
        yield Flaw.SEGMENT_SIZE
    if interpreter := layout.program(PT.INTERP):
        size = interpreter.file_size
        if not 2 <= size <= _LONGEST_PATH or any(layout.source.read(interpreter.offset, size)[-1:]):
            yield Flaw.INTERPRETER
        if not _locates_its_headers(layout):
            yield Flaw.PROGRAM_HEADERS


def _locates_its_headers(layout: Layout) -> bool:
    """Does a program's PT_PHDR give the true address of its program headers?

    A dynamic loader works out from PT_PHDR where the kernel has put the program. Only a non-PIE
    program can do without, so with no PT_PHDR the answer is True only for one of those.
    """
    if not (stated := layout.program(PT.PHDR)):
        return layout.header.type == ET_EXEC
    load = layout.load_at(stated.address)
    if not load:
        return False
    return stated.address - load.address + load.offset == layout.header.program_offset


def _code_flaws(layout: Layout, arch: str) -> Iterator[Flaw]:
    if arch in _HAS_DESCRIPTORS:
        return
    load = layout.load_at(layout.header.entry)
    if not load or not load.flags & PF_X:
        yield Flaw.ENTRY_POINT
    called = [layout.tags[tag] for tag in (DT.INIT, DT.FINI) if tag in layout.tags]
    if not all(_is_code(layout, address) for address in called):
        yield Flaw.INITIALISER


def _is_code(layout: Layout, address: int) -> bool:
    """Does this address hold machine code, rather than headers, data or patchelf's filler?"""
    load, header = layout.load_at(address), layout.header
    if not load or not load.flags & PF_X:
        return False
    offset = address - load.address + load.offset
    in_headers = 0 <= offset - header.program_offset < header.program_count * header.program_size
    if offset < header.size or in_headers or offset + 4 > layout.source.size:
        return False
    holders = (
        s for s in layout.sections if s.flags & SHF_ALLOC and 0 <= address - s.address < s.size
    )
    if any(section.flags & SHF_EXECINSTR for section in holders):
        return True
    # patchelf fills the place of what it moves with one letter.
    return layout.source.read(offset, 4) not in (b"XXXX", b"ZZZZ", bytes(4))


def _dynamic_flaws(layout: Layout, arch: str, is_program: bool) -> Iterator[Flaw]:
    flags = layout.tags.get(DT.FLAGS_1, 0)
    if flags & DF_1_NOOPEN:
        yield Flaw.NO_DLOPEN
    if flags & DF_1_NODEFLIB:
        yield Flaw.NO_DEFAULT_DIRECTORIES
    relro = layout.program(PT.GNU_RELRO)
    if relro and relro.memory_size and not layout.load_at(relro.address):
        yield Flaw.RELRO
    dynamic = layout.program(PT.DYNAMIC)
    load = dynamic and layout.load_at(dynamic.address)
    if not dynamic or not load or load.flags & PF_W:
        return
    if is_program and DT.DEBUG in layout.tags:
        yield Flaw.DYNAMIC_NOT_WRITABLE
    elif arch not in _LEAVES_DYNAMIC_ALONE:
        yield Flaw.DYNAMIC_NOT_WRITABLE if dynamic.flags & PF_W else Flaw.READ_ONLY_DYNAMIC


def _table_flaws(layout: Layout, tables: Tables, arch: str) -> Iterator[Flaw]:
    tags = layout.tags
    if DT.SYMTAB not in tags or DT.STRTAB not in tags:
        yield Flaw.NO_SYMBOLS
    if DT.HASH not in tags and DT.GNU_HASH not in tags:
        yield Flaw.NO_HASH
    sizes = {table: tags.get(size, 0) for table, size in _TABLE_SIZES.items()}
    sizes[DT.GNU_HASH if DT.GNU_HASH in tags else DT.HASH] = 16
    if not all(
        _is_mapped(layout, tags[t], size) for t, size in sizes.items() if t in tags and size
    ):
        yield Flaw.TABLE_ADDRESS
        return
    if DT.GNU_HASH in tags:
        header = layout.read_mapped(tags[DT.GNU_HASH], 12)
        (filter_words,) = struct.unpack(f"{layout.codec.order}8xI", header)
        if filter_words.bit_count() > 1:
            yield Flaw.BLOOM_FILTER
    yield from _version_flaws(layout, tables)
    yield from relocation_flaws(layout, arch)


def _is_mapped(layout: Layout, address: int, size: int) -> bool:
    return bool(layout.load_at(address) and layout.load_at(address + size - 1))


def _version_flaws(layout: Layout, tables: Tables) -> Iterator[Flaw]:
    tags = layout.tags
    if DT.VERNEED in tags:
        first = layout.read_mapped(tags[DT.VERNEED], 2)
        if struct.unpack(f"{layout.codec.order}H", first) != (1,) or DT.VERSYM not in tags:
            yield Flaw.VERSION_TABLE
    needed = tables.needed_versions.values()
    if any(not each.is_weak and each.hash != _elf_hash(each.name) for each in needed):
        yield Flaw.VERSION_HASH


def _elf_hash(name: str) -> int:
    value = 0
    for byte in name.encode("latin-1"):
        value = (value << 4) + byte
        value = (value ^ (value & 0xF0000000) >> 24) & 0x0FFFFFFF
    return value
