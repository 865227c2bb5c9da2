"""Sign a Mach-O slice ad hoc: with hashes of its pages, and no certificate."""

import posixpath
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from wheelfix.formats.macho.layout import LC, MH_EXECUTE, Layout
from wheelfix.formats.macho.linkage import encode, read_linkage
from wheelfix.formats.macho.signature import (
    AD_HOC_FLAG,
    BLOB_HEADER,
    DIRECTORY_MAGIC,
    DIRECTORY_SLOTS,
    EXEC_SEGMENT_VERSION,
    RUNTIME_VERSION,
    SHA256,
    SIGNATURE_MAGIC,
    VALIDATING_FLAGS,
    Directory,
    EmbeddedSignature,
    PageHasher,
    Scheme,
    Slot,
    read_signature,
    validates_libraries,
)
from wheelfix.formats.spans import Span
from wheelfix.host.source import round_up
from wheelfix.structures import structure

SIGNATURE_ALIGNMENT = 16

_NO_REQUIREMENTS = struct.pack(">3I", 0xFADE0C01, 12, 0)
_NO_CERTIFICATES = BLOB_HEADER.pack(0xFADE0B01, BLOB_HEADER.size)
_MAIN_BINARY = 0x1
# A code directory's fields, up to those of the executable segment. The pad bytes leave zeros for
# the platform, scatter table, team and 64-bit code limit.
_DIRECTORY_HEADER = struct.Struct(">9I2BxB24x3Q")


@structure()
class Signer:
    """Signs one Mach-O slice: it fills page hashes into a signature that is otherwise complete.

    The load commands state where the signature is and are hashed too, so its size must be known
    before any hashing.
    """

    offset: int
    template: bytes
    hash_positions: tuple[tuple[Scheme, int], ...]

    @property
    def span(self) -> Span:
        """The range of the slice that the signature will take."""
        return Span.sized(self.offset, len(self.template))

    def sign(self, code: Iterable[bytes]) -> Iterator[bytes]:
        """Yield each chunk of `code` unchanged, and then the signature that hashes them.

        `code` must be all the bytes of the slice that come before the signature.
        """
        hashers = [(PageHasher(scheme), position) for scheme, position in self.hash_positions]
        for chunk in code:
            for hasher, _ in hashers:
                hasher.update(chunk)
            yield chunk
        signature = bytearray(self.template)
        for hasher, position in hashers:
            hashes = hasher.hashes()
            signature[position : position + len(hashes)] = hashes
        yield bytes(signature)


def signature_offset(layout: Layout) -> int:
    """Return where a slice's signature starts, or where a first one would be put."""
    if layout.signature:
        return layout.signature.start
    return round_up(layout.source.size, SIGNATURE_ALIGNMENT)


def signer_for(layout: Layout, alone: bool = False) -> Signer:
    """Prepare an ad hoc signature for a slice, with the old one's identifier and entitlements.

    Pass `alone` for a file that is copied out of its framework or app bundle. That drops the hashes
    of the bundle's Info.plist and resources.
    """
    offset = signature_offset(layout)
    old = read_signature(layout)
    models = tuple(_for_ad_hoc(layout, each, alone) for each in old.directories) if old else ()
    if old and models == old.directories and _can_be_reused(old, offset):
        # Reuse the old signature with new page hashes, so that undoing an edit restores the bytes
        # that the linker wrote.
        positions = tuple((each.scheme, each.page_hashes.start) for each in old.directories)
        return Signer(offset, old.data, positions)
    return _new_signer(layout, offset, old, models or (_first_directory(layout),))


def _for_ad_hoc(layout: Layout, directory: Directory, alone: bool) -> Directory:
    """Return a signature's code directory without what would break under an ad hoc signature.

    A program that enforces library validation loses that and its hardened runtime. With `alone`,
    for a file taken out of its bundle, the hashes of the bundle's resources and Info.plist go too.
    The latter stays if the file embeds that Info.plist.
    """
    if validates_libraries(layout):
        # An ad hoc signature has no team, so validation would refuse the program's own libraries.
        directory = replace(directory, flags=directory.flags & ~VALIDATING_FLAGS, runtime=0)
    if not alone:
        return directory
    left_behind = {Slot.INFO_PLIST, Slot.RESOURCES}
    if _embeds_its_info_plist(layout, directory):
        left_behind.remove(Slot.INFO_PLIST)
    kept = {slot: each for slot, each in directory.slot_hashes.items() if slot not in left_behind}
    return replace(directory, slot_hashes=kept)


def _embeds_its_info_plist(layout: Layout, directory: Directory) -> bool:
    """Does the slice have an __info_plist section that matches the signature's Info.plist hash?"""
    for section in (section for segment in layout.segments for section in segment.sections):
        if section.name == b"__info_plist" and section.offset:
            data = layout.source.read(section.offset, section.memory.size)
            return directory.scheme.digest(data) == directory.slot_hashes.get(Slot.INFO_PLIST)
    return False


def _can_be_reused(old: EmbeddedSignature, code_size: int) -> bool:
    return not old.has_certificates and old.is_sound(code_size)


def _new_signer(
    layout: Layout, offset: int, old: EmbeddedSignature | None, models: tuple[Directory, ...]
) -> Signer:
    """Return a signer for a new ad hoc signature at `offset`, with the entitlements of `old`.

    It has a code directory for each of `models`, with that one's identifier, flags and hash type.
    """
    # Requirements and launch constraints name the old signer, and could no longer be met.
    blobs: dict[int, bytes] = {Slot.REQUIREMENTS: _NO_REQUIREMENTS}
    for kept in (Slot.ENTITLEMENTS, Slot.DER_ENTITLEMENTS):
        if old and kept in old.blobs:
            blobs[kept] = old.blobs[kept]
    # Each hash type is kept: macOS before 10.11.4 reads only SHA-1.
    schemes = {slot: model.scheme for slot, model in zip(DIRECTORY_SLOTS, models, strict=False)}
    blobs |= {
        slot: _blank_directory(layout, model, offset, blobs)
        for slot, model in zip(schemes, models, strict=True)
    }
    blobs[Slot.CERTIFICATES] = _NO_CERTIFICATES

    index, body, positions = b"", b"", []
    body_start = 12 + 8 * len(blobs)
    for slot, blob in sorted(blobs.items()):
        index += struct.pack(">2I", slot, body_start + len(body))
        body += blob
        if scheme := schemes.get(slot):
            hash_bytes = scheme.page_count(offset) * scheme.width
            positions.append((scheme, body_start + len(body) - hash_bytes))
    length = body_start + len(body)
    template = struct.pack(">3I", SIGNATURE_MAGIC, length, len(blobs)) + index + body
    padded = template.ljust(round_up(length, SIGNATURE_ALIGNMENT), b"\0")
    return Signer(offset, padded, tuple(positions))


def _first_directory(layout: Layout) -> Directory:
    """Return the code directory settings for a slice that is unsigned, or whose signature is bad.

    They are SHA-256, 4K pages, and an identifier from the install name or UUID, never the path.
    """
    uuid = layout.only(LC.UUID)
    name = posixpath.basename(read_linkage(layout).name or "")
    identifier = name or (f"image-{uuid.data[8:24].hex()}" if uuid else "image")
    return Directory(Scheme(SHA256, page_shift=12), encode(identifier))


def _blank_directory(
    layout: Layout, model: Directory, code_size: int, blobs: Mapping[int, bytes]
) -> bytes:
    """Encode a code directory with the settings of `model`, and zeros for the page hashes.

    It covers `code_size` bytes, and has the hashes of `blobs`, such as the entitlements.
    """
    scheme = model.scheme
    hashes = {slot: scheme.digest(blob) for slot, blob in blobs.items()}
    # An edit does not change Info.plist or the resources, so their old hashes are still right.
    for kept in (Slot.INFO_PLIST, Slot.RESOURCES):
        if kept in model.slot_hashes:
            hashes[kept] = model.slot_hashes[kept]
    slots = max(hashes)
    slot_hashes = b"".join(hashes.get(slot, bytes(scheme.width)) for slot in range(slots, 0, -1))
    runtime = struct.pack(">I4x", model.runtime) if model.runtime else b""
    identifier_offset = _DIRECTORY_HEADER.size + len(runtime)
    hash_offset = identifier_offset + len(model.identifier) + 1 + len(slot_hashes)
    pages = scheme.page_count(code_size)
    length = hash_offset + pages * scheme.width
    header = _DIRECTORY_HEADER.pack(
        DIRECTORY_MAGIC,
        length,
        RUNTIME_VERSION if runtime else EXEC_SEGMENT_VERSION,
        model.flags | AD_HOC_FLAG,
        hash_offset,
        identifier_offset,
        slots,
        pages,
        code_size,
        scheme.width,
        scheme.hash_type,
        scheme.page_shift,
        *(model.exec_segment or _exec_segment(layout)),
    )
    return (header + runtime + model.identifier + b"\0" + slot_hashes).ljust(length, b"\0")


def _exec_segment(layout: Layout) -> tuple[int, ...]:
    text = layout.segment(b"__TEXT")
    flags = _MAIN_BINARY if layout.file_type == MH_EXECUTE else 0
    return (text.file.start, text.file.size, flags) if text else (0, 0, flags)
