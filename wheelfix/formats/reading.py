"""Tell a binary's format by its first bytes, and read it. Each format is imported on first use."""

import struct
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.base import Format
from wheelfix.host.source import BoundedSource, Source, open_source
from wheelfix.model.binary import Binary, Image, Role

# Each key is a folder here, whose format.py defines FORMAT.
_MAGIC_NUMBERS = {
    "elf": (b"\x7fELF",),
    "macho": (
        b"\xcf\xfa\xed\xfe",
        b"\xce\xfa\xed\xfe",
        b"\xfe\xed\xfa\xcf",
        b"\xfe\xed\xfa\xce",
        b"\xca\xfe\xba\xbe",
        b"\xca\xfe\xba\xbf",
    ),
    "pe": (b"MZ",),
}
_ANY_MAGIC_NUMBER = tuple(magic for magics in _MAGIC_NUMBERS.values() for magic in magics)
# The formats whose programs travel as data in packages for any system, as pip's launchers do,
# with the suffixes of their libraries.
_CARRIED_AS_DATA = {"pe": (".dll", ".pyd")}


def looks_like_binary(head: bytes | bytearray) -> bool:
    """Do these first bytes of a file have the magic number of ELF, Mach-O or PE?"""
    return head.startswith(_ANY_MAGIC_NUMBER)


def is_software(path: str, head: bytes) -> bool:
    """Is the file ELF, Mach-O, or a PE file named .dll or .pyd? `head` is its first bytes.

    Other PE files, such as pip's launchers, count as data.
    """
    name = _format_name(head)
    if name in _CARRIED_AS_DATA:
        return path.lower().endswith(_CARRIED_AS_DATA[name])
    return bool(name)


def is_foreign_binary(image: Image, native_format: str = "") -> bool:
    """Is the image a Windows (PE) binary, while the target's `native_format` is not "pe"?

    Such a file is only data there, as pip's launchers are on Linux. With no format given, any PE
    image gives True. An ELF or Mach-O image always gives False.
    """
    return image.format in _CARRIED_AS_DATA and image.format != native_format


def format_of(source: Source) -> Format:
    """Return the reader for a file's format, by its magic number.

    A file that is not a binary gets the base `Format`, whose methods return nothing.
    """
    return _format_named(_format_name(source.read(0, min(4, source.size))))


def _format_name(head: bytes) -> str:
    """Return "elf", "macho" or "pe" for a file that starts with these bytes, or else ""."""
    return next((name for name, magics in _MAGIC_NUMBERS.items() if head.startswith(magics)), "")


@cache
def _format_named(name: str) -> Format:
    return import_module(f"wheelfix.formats.{name}.format").FORMAT if name else Format()


def read_binary(source: Source, label: str, same_code: Binary | None = None) -> Binary | None:
    """Parse a binary. Return None for what no loader opens: text, object files, Java classes.

    `label` is the file's path. It names the file in a DamagedBinaryError, and its last part helps
    to tell a module from a library or a program. `same_code` is the original of an edited file.
    What its code needs of the CPU is taken over, since an edit is proved to change no code.
    """
    file_format = format_of(source)
    try:
        binary = file_format.read(BoundedSource(source, label), label, with_code=not same_code)
        if binary and any(map(_may_use_a_c_api, binary.images)):
            binary = Binary(tuple(_with_api_uses(file_format, source, i) for i in binary.images))
    except DamagedBinaryError as error:
        raise DamagedBinaryError(f"{label} is a damaged binary: {error.problem}") from None
    except struct.error:
        raise DamagedBinaryError(f"{label} is a damaged binary: a table is cut short") from None
    if not binary or not same_code:
        return binary
    needs = {image.arch: image.cpu_need for image in same_code.images}
    return Binary(tuple(replace(i, cpu_need=needs.get(i.arch)) for i in binary.images))


def _may_use_a_c_api(image: Image) -> bool:
    """Is it an extension module, or a library that opens capsules on behalf of one?"""
    if image.role is Role.EXTENSION:
        return True
    return image.role is Role.LIBRARY and "PyCapsule_GetPointer" in image.c_names_from_anywhere()


def _with_api_uses(file_format: Format, source: Source, image: Image) -> Image:
    """Note which C APIs an image uses, now that its bytes are at hand."""
    from wheelfix.formats.api_uses import read_api_uses

    uses = read_api_uses(source, file_format.string_ranges(source, image.arch))
    return replace(image, api_uses=uses) if uses else image


def read_binary_file(path: Path | str, label: str) -> Binary | None:
    """Parse the binary at a path, as `read_binary` does. Errors call it `label`."""
    with open_source(path) as source:
        return read_binary(source, label)


def can_test_cpu(source: Source, image: Image) -> bool:
    """Has a binary that was read before any means to test the CPU? True if in doubt."""
    from wheelfix.formats.cpu_tests import may_test_cpu
    from wheelfix.formats.machine_code import largest_code

    known = format_of(source).unedited_parts(source)
    parts = [(part.size, part.offset, part.address) for part in known if part.is_code]
    code = largest_code(image.arch, source, parts or [(source.size, 0, 0)], list)
    return code is None or may_test_cpu(code, image)
