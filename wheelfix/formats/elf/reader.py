"""Read an ELF file from its program headers, so that one without sections reads too."""

import posixpath
import re
import struct
from collections.abc import Collection, Iterator, Mapping

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.cpu_needs import with_cpu_need
from wheelfix.formats.elf.constructors import flushes_to_zero, read_constructors
from wheelfix.formats.elf.cpus import CPUS
from wheelfix.formats.elf.flaws import Flaw
from wheelfix.formats.elf.gpu_code import gpu_code
from wheelfix.formats.elf.image import GLIBC_SONAME, ElfImage, ElfLinkage, SearchKind, Segment
from wheelfix.formats.elf.layout import (
    DF_1_PIE,
    DT,
    ET_DYN,
    ET_EXEC,
    PF_R,
    PF_W,
    PF_X,
    PT,
    SHF_EXECINSTR,
    SHT,
    Layout,
    ProgramHeader,
)
from wheelfix.formats.elf.notes import notes_in
from wheelfix.formats.elf.runtime_copy import runtime_copy, unique_state
from wheelfix.formats.elf.strings import read_dlopen_names
from wheelfix.formats.elf.symbols import Tables
from wheelfix.formats.elf.tls import read_thread_local
from wheelfix.formats.elf.validation import find_flaws
from wheelfix.formats.machine_code import largest_code
from wheelfix.formats.unix_names import is_extension_module
from wheelfix.host.source import CHUNK_BYTES, BytesSource, Source, require_range, round_up
from wheelfix.model.binary import Binary, Import, Role
from wheelfix.model.cpu_levels import AVX, AVX512, SSE4, CpuNeed
from wheelfix.settings.libraries import known_libraries

_ARCHS = {(cpu.machine, cpu.wide, cpu.order): arch for arch, cpu in CPUS.items()}
_NOT_FOR_A_CPU = (190, 224, 247)  # CUDA, AMD GPUs and BPF
_LINUX_ABIS = (0, 3)
_ARM_SOFT_FLOAT = 0x200
# Where a file has no PT_GNU_STACK, glibc takes these CPUs to want an executable stack.
_EXECUTABLE_BY_DEFAULT = ("x86_64", "i686", "armv7l", "s390x")
_MUSL_MODULE = r"-linux-musl\w*\.so$"
_NOTE_BUILD_ID, _NOTE_PROPERTIES = 3, 5
_X86_ISA_NEEDED = 0xC0008002
_STATED_LEVELS = {2: SSE4, 3: AVX}
_GLOBAL_IFUNC = 0x1A  # a value of st_info
_MOST_SEGMENTS = 1024
_MOST_APPENDED_BYTES, _MOST_CONSTANT_BYTES = 16 << 20, 56 << 20


def read_elf(source: Source, label: str, *, with_code: bool = True) -> Binary | None:
    """Parse an ELF file. Return None for an object file, a debug file or code for a GPU."""
    layout = Layout(source)
    if not _is_loadable(layout):
        return None
    tables = Tables(layout)
    imports, exports, hidden = tables.symbols()
    linkage = _linkage(layout, tables)
    notes = dict(_notes(layout))
    names = {symbol.name for symbol in imports}
    calls_dlopen = not names.isdisjoint(("dlopen", "dlmopen"))
    calls_wrapper = not names.isdisjoint(known_libraries().dlopen_wrappers)
    arch, file_name = _arch(layout), posixpath.basename(label)
    role = _role(layout, linkage, exports, file_name)
    flaws = find_flaws(layout, tables, arch, role)
    if role is Role.EXECUTABLE and is_extension_module(file_name, exports):
        flaws |= {Flaw.PROGRAM}
    is_static = role is Role.EXECUTABLE and linkage.interpreter is None
    constructors = read_constructors(layout, arch)
    image = ElfImage(
        arch=arch,
        role=role,
        linkage=linkage,
        build_id=notes.get(_NOTE_BUILD_ID, b""),
        abi_flags=layout.header.flags,
        segments=segments(layout),
        imports=imports,
        exports=exports,
        hidden=hidden,
        flaws=flaws,
        is_named_for_musl=bool(re.search(_MUSL_MODULE, file_name)),
        versions_needed=_versions_needed(tables, imports),
        versions_defined=frozenset(tables.defined_versions.values()),
        calls_dlopen=calls_dlopen,
        dlopen_names=read_dlopen_names(layout) if calls_dlopen or calls_wrapper else (),
        filtees=tuple(
            tables.path(at) for tag, at in layout.dynamic if tag in (DT.FILTER, DT.AUXILIARY)
        ),
        cpu_need=_stated_cpu_need(layout, notes.get(_NOTE_PROPERTIES, b"")),
        thread_local=read_thread_local(layout, arch, tables.names),
        # A static program applies its own relocations, so the loader's age does not matter.
        packed_relocations=DT.RELR in layout.tags and not is_static,
        unique_state=unique_state(layout, tables),
        runtime_copy=runtime_copy(layout, tables, exports),
        flushes_to_zero=role is not Role.EXECUTABLE and flushes_to_zero(layout, arch, constructors),
        gpu_code=gpu_code(layout, names),
        has_symbol_table=any(section.type == SHT.SYMTAB for section in layout.sections),
        has_debug_sections=layout.has_debug_sections,
        has_sections=bool(layout.sections),
        has_many_sections=len(layout.sections) != layout.header.section_count,
        has_stack_header=layout.program(PT.GNU_STACK) is not None,
    )
    parts = _code_parts(layout, linkage) if with_code else []
    has_ifuncs = Flaw.GLIBC_RELOCATION in flaws or _GLOBAL_IFUNC in tables.infos
    code = largest_code(arch, source, parts, tables.function_addresses, constructors, has_ifuncs)
    return Binary((with_cpu_need(image, code),))


def read_elf_linkage(source: Source, file_name: str) -> ElfImage | None:
    """Read only an ELF file's CPU, names and search paths, which is much quicker than `read_elf`.

    The image has no symbols and no flaws. Return None where `read_elf` does.
    """
    layout = Layout(source)
    if not _is_loadable(layout):
        return None
    return ElfImage(
        arch=_arch(layout),
        linkage=_linkage(layout, Tables(layout)),
        is_named_for_musl=bool(re.search(_MUSL_MODULE, file_name)),
    )


def _versions_needed(tables: Tables, imports: Collection[Import]) -> dict[str, tuple[str, ...]]:
    found: dict[str, list[str]] = {}
    for version in tables.needed_versions.values():
        names = found.setdefault(version.library, [])
        if not version.is_weak or any(symbol.version == version.name for symbol in imports):
            names.append(version.name)
    return {library: tuple(names) for library, names in found.items()}


def may_define_any(source: Source, symbols: Collection[str]) -> bool:
    """Is any of these names in the file's dynamic string table, so that it might define one?

    This is a cheap filter for a search of many libraries. An import gives True too.
    """
    try:
        text = Tables(Layout(source)).names.text
    except DamagedBinaryError:
        return False
    return any(f"{symbol}\0" in text for symbol in symbols)


def table_ranges(first_block: bytes) -> list[tuple[int, int]]:
    """Guess, from a file's first block, the offsets and sizes that `read_elf` will ask for."""
    ranges = []
    try:
        layout = Layout(BytesSource(first_block))
        # The sections' names lie just before their headers.
        ranges.append((layout.header.section_offset - CHUNK_BYTES, 2 * CHUNK_BYTES + 1))
        if dynamic := layout.program(PT.DYNAMIC):
            ranges.append((dynamic.offset, CHUNK_BYTES + 1))
        # patchelf moves the tables that it enlarges into a new last segment.
        for load in layout.loads[-1:]:
            ranges.append((load.offset, min(load.file_size, _MOST_APPENDED_BYTES)))
        # String constants, which are searched for dlopen names, start the next read-only segment.
        for load in [load for load in layout.loads[1:] if load.flags == PF_R][:1]:
            ranges.append((load.offset, min(load.file_size, _MOST_CONSTANT_BYTES)))
        # `flushes_to_zero` reads the constructors. Their list is at the start of the writable
        # segment, and their code is at either end of the executable one.
        for load in layout.loads:
            if load.flags & (PF_W | PF_X):
                size = min(load.file_size, 2 * CHUNK_BYTES)
                ranges += [(load.offset, size), (load.offset + load.file_size - size, size)]
    except (DamagedBinaryError, struct.error):
        pass  # these are only hints; the reader says what is wrong
    return ranges


def segments(layout: Layout) -> tuple[Segment, ...]:
    """Describe the file's loadable segments, sorted by address."""
    return tuple(
        Segment(
            *load[2:4],
            *load[5:8],
            load.flags,
            _is_movable(layout, load),
            _read_only_from(layout, load),
        )
        for load in layout.loads_by_address
    )


def _is_loadable(layout: Layout) -> bool:
    """Is it a library or program for a CPU? Raises DamagedBinaryError if one is cut short."""
    if layout.header.type not in (ET_EXEC, ET_DYN) or layout.header.machine in _NOT_FOR_A_CPU:
        return False
    if layout.header.program_count > _MOST_SEGMENTS:
        raise DamagedBinaryError(f"it claims {layout.header.program_count} program headers")
    # A separate debug file has the headers of its binary, and none of the contents.
    for name, section in layout.named_sections:
        if name in (".dynamic", ".text") and section.type == SHT.NOBITS:
            return False
    for load in layout.loads:
        require_range(layout.source, load.offset, load.file_size)
    return True


def _arch(layout: Layout) -> str:
    header, codec = layout.header, layout.codec
    arch = _ARCHS.get((header.machine, codec.wide, codec.order), f"ELF machine {header.machine}")
    if arch == "armv7l" and header.flags & _ARM_SOFT_FLOAT:
        return "armel"
    return arch if header.ident[7] in _LINUX_ABIS else f"{arch} (not Linux)"


def _linkage(layout: Layout, tables: Tables) -> ElfLinkage:
    tags = layout.tags
    tag = DT.RUNPATH if DT.RUNPATH in tags else DT.RPATH
    joined = tables.path(tags[tag]) if tag in tags else ""
    interpreter = None
    if program := layout.program(PT.INTERP):
        data = layout.source.read(program.offset, min(program.file_size, 4096))
        interpreter = data.partition(b"\0")[0].decode("utf-8", "surrogateescape")
    stack = layout.program(PT.GNU_STACK)
    executable = bool(stack.flags & PF_X) if stack else _arch(layout) in _EXECUTABLE_BY_DEFAULT
    return ElfLinkage(
        name=tables.path(tags[DT.SONAME]) if DT.SONAME in tags else None,
        needed=tuple(tables.path(at) for kind, at in layout.dynamic if kind == DT.NEEDED),
        search_paths=tuple(joined.split(":")) if joined else (),
        search_kind=SearchKind.RUNPATH if tag == DT.RUNPATH else SearchKind.RPATH,
        interpreter=interpreter,
        executable_stack=executable,
    )


def _role(
    layout: Layout, linkage: ElfLinkage, exports: Mapping[str, object], file_name: str
) -> Role:
    if layout.header.type == ET_EXEC or layout.tags.get(DT.FLAGS_1, 0) & DF_1_PIE:
        return Role.EXECUTABLE
    if is_extension_module(file_name, exports):
        return Role.EXTENSION
    # Older linkers set no PIE flag, so an interpreter marks a program. But a library that can also
    # be run, such as libcap, has one too, and is known by its SONAME or file name.
    if linkage.interpreter and not linkage.name and ".so" not in file_name:
        return Role.EXECUTABLE
    return Role.LIBRARY


def _is_movable(layout: Layout, load: ProgramHeader) -> bool:
    """Does the segment hold only tables such as .dynstr, and so work at another address?

    One with code, data or the ELF header does not.
    """
    if load.offset == 0 or load.flags & PF_X or load.file_size != load.memory_size:
        return False
    if layout.sections:
        end = load.address + load.memory_size
        return not any(load.address <= s.address < end for _, s in layout.program_sections)
    # With no section headers, accept only a segment that has .dynstr and comes after the data.
    # Linkers put that table before the data, so patchelf must have added such a segment.
    data = next((other for other in layout.loads if other.flags & PF_W), load)
    strings = layout.tags.get(DT.STRTAB, 0)
    return data.address < load.address <= strings < load.address + load.memory_size


def _read_only_from(layout: Layout, load: ProgramHeader) -> int:
    """Return the address where the segment's code, data and dynamic section end.

    From there on it has only tables such as .dynstr, which need no permission but reading. For a
    file with no section headers, return the segment's end.
    """
    end = load.address + load.memory_size
    if not layout.sections:
        return end
    used = [(s.address, s.size) for _, s in layout.program_sections]
    used += [(p.address, p.memory_size) for p in layout.programs if p.type == PT.DYNAMIC]
    return max((at + size for at, size in used if load.address <= at < end), default=load.address)


def _notes(layout: Layout) -> Iterator[tuple[int, bytes]]:
    """Yield the type and contents of each GNU note, skipping what does not parse."""
    for program in [p for p in layout.programs if p.type == PT.NOTE][:16]:
        if program.offset + program.file_size > layout.source.size:
            continue
        data = layout.source.read(program.offset, min(program.file_size, 1 << 14))
        for owner, kind, contents in notes_in(data, layout.codec.order, program.align):
            if owner == b"GNU":
                yield kind, contents


def _code_parts(layout: Layout, linkage: ElfLinkage) -> list[tuple[int, int, int]]:
    """Return (size, offset, address) of the sections of code or, without any, of the segments."""
    if linkage.name == GLIBC_SONAME:
        return []  # nearly every run reads it, and it states its own CPU level in a note
    code = [s for _, s in layout.program_sections if s.flags & SHF_EXECINSTR]
    parts = [(s.size, s.offset, s.address) for s in code if s.type != SHT.NOBITS]
    return parts or [(p.file_size, p.offset, p.address) for p in layout.loads if p.flags & PF_X]


def _stated_cpu_need(layout: Layout, properties: bytes) -> CpuNeed | None:
    """Return the need for the x86-64 level in the GNU property note, if it is not the oldest."""
    at = 0
    while _arch(layout) == "x86_64" and at + 12 <= len(properties):
        kind, size, value = struct.unpack_from("<3I", properties, at)
        if kind == _X86_ISA_NEEDED and value > 1:
            return CpuNeed(_STATED_LEVELS.get(value.bit_length(), AVX512))
        at += 8 + round_up(size, 8)
    return None
