"""Read a Mach-O file, thin or fat, as one image for each slice."""

import posixpath
from collections.abc import Container
from functools import partial

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.cpu_needs import with_cpu_need
from wheelfix.formats.machine_code import largest_code
from wheelfix.formats.macho.image import MachOImage
from wheelfix.formats.macho.layout import LC, MH_EXECUTE, Layout, read_layout
from wheelfix.formats.macho.linkage import read_linkage, reexported_libraries, weak_libraries
from wheelfix.formats.macho.signature import signature_state, validates_libraries
from wheelfix.formats.macho.slices import THIN_MAGICS, magic_of, read_slices
from wheelfix.formats.macho.strings import read_dlopen_names
from wheelfix.formats.macho.symbols import exported_addresses, read_symbols
from wheelfix.formats.macho.validation import find_flaws, room_for_linkage
from wheelfix.formats.unix_names import is_extension_module
from wheelfix.host.source import Source
from wheelfix.model.binary import Binary, Role
from wheelfix.model.cpu_levels import LSE, SSE4
from wheelfix.settings.libraries import known_libraries

_PLATFORMS = {
    1: "macos",
    2: "ios",
    3: "tvos",
    4: "watchos",
    5: "bridgeos",
    6: "maccatalyst",
    7: "ios-simulator",
    8: "tvos-simulator",
    9: "watchos-simulator",
    10: "driverkit",
    11: "visionos",
    12: "visionos-simulator",
}
_OLD_VERSION_COMMANDS: dict[int, int] = {
    LC.VERSION_MIN_MACOSX: 1,
    LC.VERSION_MIN_IPHONEOS: 2,
    LC.VERSION_MIN_TVOS: 3,
    LC.VERSION_MIN_WATCHOS: 4,
}


def read_macho(source: Source, label: str, *, with_code: bool = True) -> Binary | None:
    """Parse a Mach-O file, with one image per slice. Return None if dyld never loads it.

    The images come in the order of the slices' offsets.
    """
    images, foreign = [], []
    for part in sorted(read_slices(source), key=lambda part: part.offset):
        if magic_of(part) not in THIN_MAGICS:
            foreign.append(part.cpu.arch)
        elif layout := read_layout(part):
            image = _image(layout, posixpath.basename(label))
            images.append(_with_cpu_need(image, layout) if with_code else image)
    if images and foreign:
        raise DamagedBinaryError(f"its {foreign[0]} slice is not Mach-O")
    return Binary(tuple(images)) if images else None


def _image(layout: Layout, file_name: str) -> MachOImage:
    linkage = read_linkage(layout)
    platform, minimum_os = _target(layout)
    uuid = layout.only(LC.UUID)
    signature = signature_state(layout)  # first, so that a streamed file is read in order
    imports, from_anywhere, exports, coalesced, lazy = read_symbols(layout, linkage.needed)
    names = {symbol.name for symbol in imports}.union(from_anywhere)
    calls_dlopen = "_dlopen" in names
    calls_wrapper = any(f"_{name}" in names for name in known_libraries().dlopen_wrappers)
    role = _role(layout, file_name, exports)
    return MachOImage(
        arch=layout.cpu.arch,
        signature=signature,
        role=role,
        imports=imports,
        calls_dlopen=calls_dlopen,
        dlopen_names=read_dlopen_names(layout) if calls_dlopen or calls_wrapper else (),
        exports=exports,
        reexported=reexported_libraries(layout),
        linkage=linkage,
        build_id=uuid.data[8:24] if uuid else b"",
        weak=weak_libraries(layout),
        minimum_os=minimum_os,
        sdk=layout.sdk,
        platform=platform,
        flaws=find_flaws(layout, role),
        from_anywhere=from_anywhere,
        coalesced=coalesced,
        lazy=lazy,
        validates_libraries=validates_libraries(layout),
        spare_bytes=room_for_linkage(layout, linkage),
    )


def _with_cpu_need(image: MachOImage, layout: Layout) -> MachOImage:
    sections = (section for segment in layout.segments for section in segment.sections)
    parts = [(s.memory.size, s.offset, s.memory.start) for s in sections if s.name == b"__text"]
    code = largest_code(image.arch, layout.source, parts, partial(exported_addresses, layout))
    return with_cpu_need(image, code, assumed=(SSE4, LSE))  # every Mac in use has these


def _role(layout: Layout, file_name: str, exports: Container[str]) -> Role:
    if layout.file_type == MH_EXECUTE:
        return Role.EXECUTABLE
    return Role.EXTENSION if is_extension_module(file_name, exports, "_") else Role.LIBRARY


def _target(layout: Layout) -> tuple[str, tuple[int, int] | None]:
    """Return a slice's platform and its minimum OS version, such as ("macos", (11, 0)).

    A slice that states neither gives ("macos", None).
    """
    targets = [command.fields("2I") for command in layout.all(LC.BUILD_VERSION)]
    for command in layout.all(*_OLD_VERSION_COMMANDS):
        targets.append((_OLD_VERSION_COMMANDS[command.kind], *command.fields("I")))
    if not targets:
        return "macos", None
    # A library for both macOS and Mac Catalyst names both, and macOS has the lowest number.
    platform, version = min(targets)
    return _PLATFORMS.get(platform, f"platform {platform}"), (version >> 16, version >> 8 & 0xFF)
