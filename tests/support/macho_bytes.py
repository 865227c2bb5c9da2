"""Alter linked Mach-O files into forms that only Apple's tools, or old ones, would write.

Unless they say otherwise, these take and return the bytes of a thin 64-bit file.
"""

import hashlib
import struct
from types import SimpleNamespace

from tests.support import macho_verify

LC_SYMTAB, LC_LOAD_DYLIB, LC_ID_DYLIB, LC_SEGMENT_64 = 0x2, 0xC, 0xD, 0x19
LC_CODE_SIGNATURE, LC_LAZY_LOAD_DYLIB, LC_BUILD_VERSION = 0x1D, 0x20, 0x32
LC_RPATH, LC_DYLD_INFO_ONLY, LC_LOAD_UPWARD_DYLIB = 0x8000001C, 0x80000022, 0x80000023
HARDENED_RUNTIME = 0x10000


def command_offsets(data, kind):
    offsets, offset = [], 32
    for found, body in macho_verify.commands(data):
        if found == kind:
            offsets.append(offset)
        offset += len(body)
    return offsets


def patched(data, offset, layout, *values):
    data = bytearray(data)
    struct.pack_into(layout, data, offset, *values)
    return bytes(data)


def with_command(data, command):
    """Append a load command, over the header's padding."""
    count, size = struct.unpack_from("<2I", data, 16)
    assert not any(data[32 + size : 32 + size + len(command)]), "there is no room"
    data = patched(data, 32 + size, f"{len(command)}s", command)
    return patched(data, 16, "<2I", count + 1, size + len(command))


def without_command(data, kind):
    """Remove the load commands of one kind."""
    kept = [body for found, body in macho_verify.commands(data) if found != kind]
    (size,) = struct.unpack_from("<I", data, 20)
    table = b"".join(kept)
    return patched(data, 16, f"<2I8s{size}s", len(kept), len(table), data[24:32], table)


def with_sdk(data, version):
    (command,) = command_offsets(data, LC_BUILD_VERSION)
    return rehashed(patched(data, command + 16, "<I", version[0] << 16 | version[1] << 8))


def naming_command(kind, fields, text, *, slack=0, order="<", word=8):
    """Return a command with the 32-bit `fields` and then a path."""
    start = 12 + 4 * len(fields)
    size = (start + len(text) + word) // word * word + slack
    head = struct.pack(f"{order}{3 + len(fields)}I", kind, size, start, *fields)
    return (head + text.encode()).ljust(size, b"\0")


def use_command(name, flags):
    """Return a dependency in the encoding of macOS 15. Flag 1 makes it weak."""
    return naming_command(LC_LOAD_DYLIB, (0x1A741800, 0x20000, 0x10000, flags), name)


def old_dylib(cpu_type, order, needed):
    """Return a minimal 32-bit library, which no current linker can write."""
    section = struct.pack(f"{order}16s16s9I", b"__text", b"__TEXT", 512, 4, 512, 2, 0, 0, 0, 0, 0)
    commands = [
        struct.pack(f"{order}2I16s8I", 1, 124, b"__TEXT", 0, 4096, 0, 4096, 5, 5, 1, 0) + section,
        naming_command(LC_ID_DYLIB, (0, 0, 0), "/old/libold.dylib", order=order, word=4),
        naming_command(LC_LOAD_DYLIB, (0, 0, 0), needed, order=order, word=4),
        struct.pack(f"{order}4I", 0x24, 16, 0x000A0500, 0),
    ]
    table = b"".join(commands)
    subtype = 3 if cpu_type == 7 else 0
    header = struct.pack(f"{order}7I", 0xFEEDFACE, cpu_type, subtype, 6, 4, len(table), 0)
    return ((header + table).ljust(512, b"\0") + b"code").ljust(4096, b"\0")


def as_fat64(data):
    """Rewrite the table of a fat file in its 64-bit form."""
    (count,) = struct.unpack_from(">I", data, 4)
    entries = struct.iter_unpack(">5I", data[8 : 8 + 20 * count])
    table = b"".join(struct.pack(">2I2Q2I", *entry, 0) for entry in entries)
    return b"\xca\xfe\xba\xbf" + data[4:8] + table + data[8 + len(table) :]


def signature_start(data):
    (command,) = command_offsets(data, LC_CODE_SIGNATURE)
    return struct.unpack_from("<I", data, command + 8)[0]


def blob_offsets(data):
    start = signature_start(data)
    (count,) = struct.unpack_from(">I", data, start + 8)
    index = struct.iter_unpack(">2I", data[start + 12 : start + 12 + 8 * count])
    return {slot: start + offset for slot, offset in index}


def blobs(data):
    """Return the parts of the signature by slot."""
    return {
        slot: data[offset : offset + struct.unpack_from(">I", data, offset + 4)[0]]
        for slot, offset in blob_offsets(data).items()
    }


def directory(data, slot=0):
    """Return the fields of a code directory."""
    blob = blobs(data)[slot]
    version, flags, hashes, name, slots = struct.unpack_from(">5I", blob, 8)
    width, hash_type, _, shift = blob[36:40]
    return SimpleNamespace(
        identifier=blob[name:].partition(b"\0")[0].decode(),
        flags=flags,
        hash_type=hash_type,
        page_size=1 << shift,
        has_team=any(blob[48:52]),
        exec_segment=struct.unpack_from(">3Q", blob, 64),
        runtime=struct.unpack_from(">I", blob, 88)[0] if version >= 0x20500 else 0,
        slot_hashes={n: blob[hashes - n * width :][:width] for n in range(1, slots + 1)},
    )


def rehashed(data):
    """Bring a linker's signature up to date, if there is one."""
    if not command_offsets(data, LC_CODE_SIGNATURE):
        return bytes(data)
    start = blob_offsets(data)[0]
    (offset,) = struct.unpack_from(">I", data, start + 16)
    hashes = _page_hashes(data[: signature_start(data)], "sha256", directory(data).page_size)
    return patched(data, start + offset, f"{len(hashes)}s", hashes)


def with_certificate(data, *, page_size=4096, hash_types=(2,)):
    """Replace a linker's signature by one laid out as for a Developer ID.

    The hashes are right. The certificate is filler, so this would not satisfy a Mac.
    """
    start, reserved = signature_start(data), 0x5000
    (command,) = command_offsets(data, LC_CODE_SIGNATURE)
    linkedit = command_offsets(data, LC_SEGMENT_64)[-1]
    (offset,) = struct.unpack_from("<Q", data, linkedit + 40)
    data = patched(data, linkedit + 32, "<3Q", 0x10000, offset, start + reserved - offset)
    code = patched(data, command + 12, "<I", reserved)[:start]
    parts = {
        2: _blob(0xFADE0C01, b"\0\0\0\1a requirement that names the team"),
        5: _blob(0xFADE7171, b"<plist><key>com.apple.security.cs.allow-jit</key></plist>"),
        7: _blob(0xFADE7172, b"\x70\x05\x02\x01\x01\xb0\x00"),
    }
    hashed = {1: b"an Info.plist", **parts}
    for slot, hash_type in zip((0, 0x1000), hash_types, strict=False):
        parts[slot] = _team_directory(code, hashed, hash_type, page_size)
    parts[0x10000] = _blob(0xFADE0B01, b"certificates" * 100)
    index, body = struct.pack(">I", len(parts)), b""
    for slot, part in sorted(parts.items()):
        index += struct.pack(">2I", slot, 12 + 8 * len(parts) + len(body))
        body += part
    return code + _blob(0xFADE0CC0, index + body).ljust(reserved, b"\0")


def _team_directory(code, hashed, hash_type, page_size):
    algorithm = macho_verify.HASHES[hash_type]
    width = hashlib.new(algorithm).digest_size
    names = b"org.example.tool\0TEAM012345\0"
    slots = b"".join(
        hashlib.new(algorithm, hashed[slot]).digest() if slot in hashed else bytes(width)
        for slot in range(7, 0, -1)
    )
    pages = _page_hashes(code, algorithm, page_size)
    hash_offset = 96 + len(names) + len(slots)
    head = struct.pack(
        ">7I", 0x20500, HARDENED_RUNTIME, hash_offset, 96, 7, len(pages) // width, len(code)
    )
    head += bytes([width, hash_type, 0, page_size.bit_length() - 1])
    head += struct.pack(">8xI12x3Q2I", 96 + names.index(b"TEAM"), 0, 0x1234, 0x11, 0x000E0200, 0)
    return _blob(0xFADE0C02, head + names + slots + pages)


def _page_hashes(code, algorithm, page_size):
    pages = (code[start : start + page_size] for start in range(0, len(code), page_size))
    return b"".join(hashlib.new(algorithm, page).digest() for page in pages)


def _blob(magic, body):
    return struct.pack(">2I", magic, 8 + len(body)) + body
