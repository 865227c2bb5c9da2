"""Read a PE file. pefile takes many times as long, and stops at 8,192 exports unless told."""

import re
import struct
import zlib
from collections.abc import Sequence

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.cpu_needs import with_cpu_need
from wheelfix.formats.machine_code import largest_code
from wheelfix.formats.pe.exports import Exports, read_exports
from wheelfix.formats.pe.gpu_code import gpu_code
from wheelfix.formats.pe.image import PeImage
from wheelfix.formats.pe.imports import Descriptor, read_descriptors, read_imports
from wheelfix.formats.pe.layout import EXECUTABLE, Layout, Table, is_pe_file
from wheelfix.formats.pe.load_config import read_load_config
from wheelfix.formats.pe.names import is_tagged_module, original_name
from wheelfix.formats.pe.strings import read_dlopen_names
from wheelfix.host.source import Source
from wheelfix.model.binary import Binary, Linkage, Role
from wheelfix.model.cpu_levels import LSE
from wheelfix.model.dlopen_names import DlopenName

_OPENS = r"LoadLibrary(Ex)?[AW]"
_INITIALISERS = ("PyInit_", "PyInitU_", "PyModExport_")
_STAMPED_BYTES = 1 << 16
_NO_NATIVE_CODE = 0x1 | 0x4  # ILONLY and IL_LIBRARY: only .NET itself loads such a file


def read_pe(source: Source, label: str, *, with_code: bool = True) -> Binary | None:
    """Parse a PE file. Return None for a driver, a pure .NET assembly or a file that is not PE.

    A damaged file raises no error, but gives an image with `damage` set: in a package for another
    system it is only data.
    """
    if not is_pe_file(source):
        return None
    try:
        image = _image(Layout(source), label, with_code)
    except DamagedBinaryError as error:
        image = PeImage(arch="unknown", damage=error.problem)
    except struct.error:
        image = PeImage(arch="unknown", damage="a table is cut short")
    return Binary((image,)) if image else None


def _image(layout: Layout, label: str, with_code: bool) -> PeImage | None:
    if not layout.is_user_mode or _is_only_for_dot_net(layout):
        return None
    descriptors, exports = read_descriptors(layout), read_exports(layout)
    imports, config = read_imports(layout, descriptors), read_load_config(layout)
    # The loader does not load a DLL whose descriptor imports no symbol.
    used = {symbol.library for symbol in imports}
    linked = tuple(dict.fromkeys(d.library for d in descriptors if d.library in used))
    at_once = {d.library for d in descriptors if not d.is_delayed}
    targets = sorted({target.library for target in exports.forwards.values()})
    opens = any(s.name.startswith("LoadL") and re.fullmatch(_OPENS, s.name) for s in imports)
    is_emulation_compatible = config.is_hybrid and layout.arch == "amd64"
    image = PeImage(
        arch="arm64ec" if is_emulation_compatible else layout.arch,
        role=_role(layout, label, exports),
        linkage=Linkage(needed=tuple(dict.fromkeys((*linked, *targets)))),
        is_windowed=layout.is_windowed,
        stamp=_stamp(layout),
        imports=imports,
        exports=dict.fromkeys(exports.names, ("",)),
        deferred=frozenset(linked) - at_once - set(targets),
        calls_dlopen=opens,
        dlopen_names=_dlopen_names(layout, descriptors, exports) if opens else (),
        gpu_code=gpu_code(layout),
        ordinals=exports.ordinals,
        forwards=exports.forwards,
        linked=linked,
        load_flags=config.flags,
        linker=layout.linker,
        is_hybrid=config.is_hybrid,
        is_signed=bool(layout.table(Table.CERTIFICATE).size),
    )
    return _with_cpu_need(image, layout, exports) if with_code else image


def _with_cpu_need(image: PeImage, layout: Layout, exports: Exports) -> PeImage:
    parts = [(s.file_size, s.offset, s.address) for s in layout.sections if s.flags & EXECUTABLE]
    code = largest_code(image.arch, layout.source, parts, lambda: exports.addresses)
    return with_cpu_need(image, code, assumed=(LSE,))  # Windows 11 requires it


def _stamp(layout: Layout) -> bytes:
    """Return bytes that tell builds apart: the link time and a checksum of the code's start.

    The link time alone would not do, since it may be 0.
    """
    code = (s for s in layout.sections if s.flags & EXECUTABLE)
    start = next((layout.read_at_most(s.address, _STAMPED_BYTES) for s in code if s.file_size), b"")
    return struct.pack("<2I", layout.time_stamp, zlib.crc32(start))


def _is_only_for_dot_net(layout: Layout) -> bool:
    address = layout.table(Table.DOT_NET).start
    return bool(address and layout.read(address + 16, 1)[0] & _NO_NATIVE_CODE)


def _role(layout: Layout, label: str, exports: Exports) -> Role:
    if not layout.is_dll:
        return Role.EXECUTABLE
    if not label.lower().endswith(".pyd"):
        return Role.LIBRARY
    initialises = any(name.startswith(_INITIALISERS) for name in exports.names)
    return Role.EXTENSION if initialises or is_tagged_module(label) else Role.LIBRARY


def _dlopen_names(
    layout: Layout, descriptors: Sequence[Descriptor], exports: Exports
) -> tuple[DlopenName, ...]:
    """Return the DLL names among the file's strings, which it might pass to LoadLibrary.

    The DLL names that its import and export tables hold are left out. So is the old name of an
    import that a repair renamed, since that string stays in the file.
    """
    addresses = [descriptor.name_address for descriptor in descriptors]
    if layout.table(Table.EXPORTS).holds(exports.name_address):
        addresses.append(exports.name_address)
    names = zip(addresses, layout.names(addresses), strict=True)
    dlopen_names = read_dlopen_names(layout, {address + len(name) + 1 for address, name in names})
    # A repair leaves the old name of a renamed import where it was.
    renamed = {original_name(d.library) for d in descriptors} - {d.library for d in descriptors}
    return tuple(dlopen_name for dlopen_name in dlopen_names if dlopen_name.name not in renamed)
