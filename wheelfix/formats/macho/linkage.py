"""The load commands that name libraries and search paths, and the room that they take."""

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.macho.image import MachOImage
from wheelfix.formats.macho.layout import LC, MH_DYLIB, SIGNATURE_COMMAND_BYTES, Command, Layout
from wheelfix.formats.macho.slices import is_wide
from wheelfix.host.source import round_up
from wheelfix.model.binary import Linkage

DEPENDENCY_KINDS = (
    LC.LOAD_DYLIB,
    LC.LOAD_WEAK_DYLIB,
    LC.REEXPORT_DYLIB,
    LC.LOAD_UPWARD_DYLIB,
    LC.LAZY_LOAD_DYLIB,
)
LINKAGE_KINDS = (*DEPENDENCY_KINDS, LC.ID_DYLIB, LC.RPATH)

# The bytes before the string in rpath_command, dylib_command and macOS 15's dylib_use_command.
RPATH_FIXED, _DYLIB_FIXED, _DYLIB_USE_FIXED = 12, 24, 28
_DYLIB_USE_MARKER = 0x1A741800
_DYLIB_USE_WEAK, _DYLIB_USE_REEXPORT = 0x1, 0x2


def encode(text: str) -> bytes:
    """Encode a path or an install name as a load command holds it."""
    return text.encode("utf-8", "surrogateescape")


def fixed_bytes(command: Command) -> int:
    """Return the size of the fields that come before the path in a dylib or LC_RPATH command."""
    if command.kind == LC.RPATH:
        return RPATH_FIXED
    is_use = command.fields("2I") == (_DYLIB_USE_FIXED, _DYLIB_USE_MARKER)
    return _DYLIB_USE_FIXED if is_use else _DYLIB_FIXED


def command_bytes(fixed: int, text: str, wide: bool) -> int:
    """Return the padded size of a load command with `fixed` bytes of fields and then this path."""
    return round_up(fixed + len(encode(text)) + 1, 8 if wide else 4)


def text_of(command: Command) -> str:
    """Return the path or install name in a dylib or LC_RPATH command."""
    (start,) = command.fields("I")
    end = command.data.find(b"\0", start)
    if start < fixed_bytes(command) or end < 0:
        raise DamagedBinaryError("a path lies outside its load command")
    return command.data[start:end].decode("utf-8", "surrogateescape")


def read_linkage(layout: Layout) -> Linkage:
    """Read a slice's install name, dependencies and LC_RPATHs."""
    identity = layout.only(LC.ID_DYLIB)
    if identity is None and layout.file_type == MH_DYLIB:
        raise DamagedBinaryError("it is a library with no install name")
    return Linkage(
        name=text_of(identity) if identity else None,
        needed=tuple(map(text_of, layout.all(*DEPENDENCY_KINDS))),
        search_paths=tuple(map(text_of, layout.all(LC.RPATH))),
    )


def weak_libraries(layout: Layout) -> frozenset[str]:
    """Return the install names of the dependencies that may be absent at run time.

    A library that is named twice may be absent only if both commands allow it.
    """
    commands = layout.all(*DEPENDENCY_KINDS)
    required = {text_of(command) for command in commands if not _is_weak(command)}
    return frozenset(map(text_of, commands)) - required


def reexported_libraries(layout: Layout) -> frozenset[str]:
    """Return the install names of the dependencies whose symbols the slice exports as its own."""
    return frozenset(
        text_of(command)
        for command in layout.all(*DEPENDENCY_KINDS)
        if command.kind == LC.REEXPORT_DYLIB
        or (
            fixed_bytes(command) == _DYLIB_USE_FIXED
            and command.fields("I", _DYLIB_FIXED)[0] & _DYLIB_USE_REEXPORT
        )
    )


def linkage_bytes(linkage: Linkage, wide: bool) -> int:
    """Return the total size of the shortest load commands for these install names and rpaths."""
    names = linkage.needed if linkage.name is None else (linkage.name, *linkage.needed)
    return sum(command_bytes(_DYLIB_FIXED, name, wide) for name in names) + sum(
        command_bytes(RPATH_FIXED, path, wide) for path in linkage.search_paths
    )


def spare_bytes(layout: Layout, linkage: Linkage) -> int:
    """Return the free header bytes in which install names and LC_RPATHs may grow past `linkage`.

    If an edit must add LC_CODE_SIGNATURE, its size is taken off, so the result may be negative.
    """
    taken = len(layout.header) + linkage_bytes(linkage, layout.wide)
    for command in layout.commands:
        if command.kind not in LINKAGE_KINDS:
            taken += len(command.data)
        elif fixed_bytes(command) == _DYLIB_USE_FIXED:
            # A dylib_use_command has 4 bytes of flags that `linkage_bytes` does not count. With
            # padding, they can take up to 8.
            taken += 8
    if layout.must_be_signed and layout.signature is None:
        taken += SIGNATURE_COMMAND_BYTES
    return layout.content_start - taken


def _is_weak(command: Command) -> bool:
    if fixed_bytes(command) == _DYLIB_USE_FIXED:
        return bool(command.fields("I", _DYLIB_FIXED)[0] & _DYLIB_USE_WEAK)
    return command.kind == LC.LOAD_WEAK_DYLIB


def missing_bytes(image: MachOImage, wanted: Linkage) -> int:
    """Return how many bytes a slice's header lacks for the `wanted` names and rpaths; 0 if none."""
    return shortfall(image.linkage, wanted, image.spare_bytes, is_wide(image.arch))


def shortfall(current: Linkage, wanted: Linkage, spare: int, wide: bool) -> int:
    """Return how many header bytes are lacking to change `current` to `wanted`, or 0 if it fits.

    `spare` is how many are free now, and `wide` is true for a 64-bit slice.
    """
    return max(0, linkage_bytes(wanted, wide) - linkage_bytes(current, wide) - spare)
