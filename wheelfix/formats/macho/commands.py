"""Build the header and load commands that an edited Mach-O slice starts with."""

import hashlib
import struct
import uuid

from wheelfix.formats.macho.layout import (
    LC,
    SIGNATURE_COMMAND_BYTES,
    UUID_COMMAND_BYTES,
    Command,
    Layout,
    Segment,
)
from wheelfix.formats.macho.linkage import (
    DEPENDENCY_KINDS,
    RPATH_FIXED,
    command_bytes,
    encode,
    fixed_bytes,
    text_of,
)
from wheelfix.formats.macho.validation import lacks_a_uuid
from wheelfix.formats.spans import Span
from wheelfix.host.source import chunks, round_up
from wheelfix.model.binary import Linkage


def build_header(layout: Layout, wanted: Linkage, signature: Span | None) -> bytes:
    """Return a slice's new header and load commands, with the names and rpaths of `wanted`.

    `signature` is where the code signature will be, or None for none. If the commands are shorter
    than the old ones, zeros make up the difference.
    """
    header = _build(layout, wanted, signature, compact=False)
    if len(header) > layout.content_start:
        # Some tools pad paths more than they must. `spare_bytes` counts that as free, so use it.
        header = _build(layout, wanted, signature, compact=True)
    return header.ljust(layout.commands_end, b"\0")


def _build(layout: Layout, wanted: Linkage, signature: Span | None, *, compact: bool) -> bytes:
    commands = _with_linkage(layout, wanted, compact)
    if lacks_a_uuid(layout):
        commands.insert(_insertion_index(commands), _new_uuid(layout))
    if signature:
        commands = _with_signature(layout, commands, signature)
    table = b"".join(command.data for command in commands)
    header = bytearray(layout.header)
    struct.pack_into(f"{layout.order}2I", header, 16, len(commands), len(table))
    return bytes(header) + table


def _with_linkage(layout: Layout, wanted: Linkage, compact: bool) -> list[Command]:
    """Return the load commands with the wanted install name, dependencies and LC_RPATHs.

    With `compact`, unchanged paths are encoded again too, with the least padding.
    """
    needed, search_paths = iter(wanted.needed), iter(wanted.search_paths)
    commands = []
    for command in layout.commands:
        text: str | None
        if command.kind in DEPENDENCY_KINDS:
            text = next(needed)
        elif command.kind == LC.ID_DYLIB:
            text = wanted.name
        elif command.kind == LC.RPATH:
            text = next(search_paths, None)
        else:
            commands.append(command)
            continue
        if text == text_of(command) and not compact:
            commands.append(command)
        elif text is not None:
            fields = command.data[RPATH_FIXED : fixed_bytes(command)]
            commands.append(_path_command(layout, command.kind, fields, text))
    end = _insertion_index(commands)
    commands[end:end] = [_path_command(layout, LC.RPATH, b"", path) for path in search_paths]
    return commands


def _insertion_index(commands: list[Command]) -> int:
    """Return the index at which to add load commands: last, but before LC_CODE_SIGNATURE.

    Linkers put the signature's command last, and some tools expect it there.
    """
    return len(commands) - 1 if commands[-1].kind == LC.CODE_SIGNATURE else len(commands)


def _new_uuid(layout: Layout) -> Command:
    """Make an LC_UUID command from a hash of the slice's contents, as a linker does."""
    digest = hashlib.sha256()
    for chunk in chunks(layout.source, 0, layout.source.size):
        digest.update(chunk)
    value = uuid.UUID(bytes=digest.digest()[:16], version=5).bytes
    head = struct.pack(f"{layout.order}2I", LC.UUID, UUID_COMMAND_BYTES)
    return Command(LC.UUID, head + value, layout.order)


def _path_command(layout: Layout, kind: int, fields: bytes, text: str) -> Command:
    """Encode a load command that holds a path, with `fields` between its header and the path."""
    fixed = RPATH_FIXED + len(fields)
    size = command_bytes(fixed, text, layout.wide)
    data = struct.pack(f"{layout.order}3I", kind, size, fixed) + fields + encode(text)
    return Command(kind, data.ljust(size, b"\0"), layout.order)


def _with_signature(layout: Layout, commands: list[Command], signature: Span) -> list[Command]:
    """Return the commands with LC_CODE_SIGNATURE and __LINKEDIT updated for this signature."""
    linkedit = layout.segment(b"__LINKEDIT")
    fields = LC.CODE_SIGNATURE, SIGNATURE_COMMAND_BYTES, signature.start, signature.size
    pointer = Command(LC.CODE_SIGNATURE, struct.pack(f"{layout.order}4I", *fields), layout.order)
    changed = []
    for command in commands:
        if linkedit and command is linkedit.command:
            changed.append(_resized_segment(layout, linkedit, signature.end))
        elif command.kind == LC.CODE_SIGNATURE:
            changed.append(pointer)
        else:
            changed.append(command)
    return changed if layout.signature else [*changed, pointer]


def _resized_segment(layout: Layout, segment: Segment, end: int) -> Command:
    """Return a segment's load command, changed so that the segment ends at this file offset."""
    file_size = end - segment.file.start
    memory_size = segment.memory.size
    if memory_size < file_size:
        memory_size = round_up(file_size, 1 << layout.cpu.page_shift)
    data = bytearray(segment.command.data)
    fields = layout.order + ("4Q" if layout.wide else "4I")
    struct.pack_into(
        fields, data, 24, segment.memory.start, memory_size, segment.file.start, file_size
    )
    return segment.command._replace(data=bytes(data))
