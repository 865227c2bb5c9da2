"""Parse an embedded code signature and check its hashes. Certificates are not checked."""

import hashlib
import re
import struct
from collections.abc import Collection, Iterable, Iterator
from dataclasses import field
from enum import IntEnum
from typing import NamedTuple

from wheelfix.formats.macho.image import Signature
from wheelfix.formats.macho.layout import MH_EXECUTE, Layout
from wheelfix.formats.spans import Span
from wheelfix.host.source import CHUNK_BYTES, chunks
from wheelfix.structures import structure

SIGNATURE_MAGIC, DIRECTORY_MAGIC = 0xFADE0CC0, 0xFADE0C02
AD_HOC_FLAG = 0x2
# Library validation, and the hardened runtime, which implies it.
VALIDATING_FLAGS = 0x2000 | 0x10000
SHA256 = 2
EXEC_SEGMENT_VERSION, RUNTIME_VERSION = 0x20400, 0x20500
BLOB_HEADER = struct.Struct(">2I")  # magic and length

_ALGORITHMS = {
    1: (hashlib.sha1, 20),
    SHA256: (hashlib.sha256, 32),
    3: (hashlib.sha256, 20),
    4: (hashlib.sha384, 48),
}
_NO_VALIDATION = rb"com\.apple\.security\.cs\.disable-library-validation</key>\s*<true"
_PAGE_SHIFTS = (12, 14)
_MOST_BLOBS = 64
_ROOM_BESIDE_HASHES = 4 << 20
_WORTH_ONE_PASS = 4 * CHUNK_BYTES


class Slot(IntEnum):
    """The numbers that identify the blobs of a code signature."""

    DIRECTORY = 0
    INFO_PLIST = 1
    REQUIREMENTS = 2
    RESOURCES = 3
    ENTITLEMENTS = 5
    DER_ENTITLEMENTS = 7
    ALTERNATE_DIRECTORY = 0x1000
    CERTIFICATES = 0x10000


DIRECTORY_SLOTS = (
    Slot.DIRECTORY,
    *range(Slot.ALTERNATE_DIRECTORY, Slot.ALTERNATE_DIRECTORY + 5),
)
# The slots whose contents are in the signature itself; 8 to 11 are launch constraints.
_EMBEDDED_SLOTS = (Slot.REQUIREMENTS, Slot.ENTITLEMENTS, Slot.DER_ENTITLEMENTS, 8, 9, 10, 11)


class Scheme(NamedTuple):
    """The hash algorithm and page size of a code directory."""

    hash_type: int
    page_shift: int

    @property
    def width(self) -> int:
        """The size of one hash, in bytes."""
        return _ALGORITHMS[self.hash_type][1]

    def page_count(self, size: int) -> int:
        """Return how many pages `size` bytes take, counting a partial one."""
        return -(-size >> self.page_shift)

    def digest(self, data: bytes) -> bytes:
        """Hash these bytes as the code directory does."""
        algorithm, width = _ALGORITHMS[self.hash_type]
        return algorithm(data).digest()[:width]


class PageHasher:
    """Hashes the pages of a stream that arrives in pieces of any size."""

    def __init__(self, scheme: Scheme) -> None:
        self._scheme = scheme
        self._hashes = bytearray()
        self._partial_page = b""

    def update(self, data: bytes) -> None:
        """Take the next bytes of the stream."""
        algorithm, width = _ALGORITHMS[self._scheme.hash_type]
        page = 1 << self._scheme.page_shift
        view = memoryview(self._partial_page + data)
        whole = len(view) - len(view) % page
        for start in range(0, whole, page):
            self._hashes += algorithm(view[start : start + page]).digest()[:width]
        self._partial_page = bytes(view[whole:])

    def hashes(self) -> bytes:
        """Return the hashes of all pages so far, joined, including a partial last page."""
        last = self._scheme.digest(self._partial_page) if self._partial_page else b""
        return bytes(self._hashes) + last


@structure()
class Directory:
    """The CodeDirectory of a Mach-O signature: its identifier, flags and hashes."""

    scheme: Scheme
    identifier: bytes
    flags: int = 0
    code_limit: int = 0
    exec_segment: tuple[int, ...] | None = None  # base, limit and flags
    runtime: int = 0  # the version of the hardened runtime, or 0
    slot_hashes: dict[int, bytes] = field(default_factory=dict)  # of each special slot in use
    page_hashes: Span = field(default=Span(0, 0))  # within the signature


@structure()
class EmbeddedSignature:
    """The parsed code signature of a Mach-O slice."""

    data: bytes
    blobs: dict[int, bytes]  # by slot, without the directories
    directories: tuple[Directory, ...]

    @property
    def has_certificates(self) -> bool:
        """Was the signature made with a certificate, rather than ad hoc?"""
        return len(self.blobs.get(Slot.CERTIFICATES, b"")) > BLOB_HEADER.size

    def is_sound(self, code_size: int) -> bool:
        """Is the signature valid for `code_size` bytes of code, leaving page hashes unchecked?

        It must cover exactly that size, be ad hoc or have certificates, and have the right hashes
        of its own blobs, such as the entitlements.
        """
        for directory in self.directories:
            is_signed = self.has_certificates or directory.flags & AD_HOC_FLAG
            if not is_signed or directory.code_limit != code_size:
                return False
            if not self._blobs_match(directory):
                return False
        return True

    def _blobs_match(self, directory: Directory) -> bool:
        return all(
            slot in self.blobs and directory.scheme.digest(self.blobs[slot]) == recorded
            for slot, recorded in directory.slot_hashes.items()
            if slot in _EMBEDDED_SLOTS
        )


def read_signature(layout: Layout) -> EmbeddedSignature | None:
    """Parse a slice's code signature. Return None if it has none, or a malformed one."""
    span = layout.signature
    if span is None or span.size > span.start // 16 + _ROOM_BESIDE_HASHES:
        return None
    data = layout.source.read(span.start, span.size)
    try:
        spans = dict(_blob_spans(data))
        directories = tuple(
            _directory(data, spans[slot]) for slot in DIRECTORY_SLOTS if slot in spans
        )
    except (struct.error, ValueError):
        return None
    blobs = {
        slot: data[blob.start : blob.end]
        for slot, blob in spans.items()
        if slot in (*_EMBEDDED_SLOTS, Slot.CERTIFICATES)
    }
    return EmbeddedSignature(data, blobs, directories) if Slot.DIRECTORY in spans else None


def validates_libraries(layout: Layout) -> bool:
    """Is the slice a program whose signature enforces library validation?

    Such a program loads only libraries that Apple or its own team signed. The hardened runtime
    implies it, unless an entitlement turns it off.
    """
    signature = read_signature(layout) if layout.file_type == MH_EXECUTE else None
    if signature is None or re.search(_NO_VALIDATION, signature.blobs.get(Slot.ENTITLEMENTS, b"")):
        return False
    return any(directory.flags & VALIDATING_FLAGS for directory in signature.directories)


def signature_state(layout: Layout) -> Signature:
    """Hash a slice's pages, and tell whether its signature is absent, stale or valid.

    A valid one is AD_HOC, or IDENTITY if it has a certificate. A malformed one is STALE.
    """
    if layout.signature is None:
        return Signature.NONE
    code_size = layout.signature.start
    # The signature names the hash scheme, but is at the end of the file. Guess the scheme and hash
    # the code first, so that a large zip member need not be inflated twice.
    guesses = [_likely_scheme(layout.signature)] if code_size > _WORTH_ONE_PASS else []
    hashes = _hash_pages(chunks(layout.source, 0, code_size), guesses)
    signature = read_signature(layout)
    if signature is None or not signature.is_sound(code_size):
        return Signature.STALE
    unguessed = {directory.scheme for directory in signature.directories} - hashes.keys()
    hashes |= _hash_pages(chunks(layout.source, 0, code_size), unguessed)
    for directory in signature.directories:
        recorded = signature.data[directory.page_hashes.start : directory.page_hashes.end]
        if recorded != hashes[directory.scheme]:
            return Signature.STALE
    return Signature.IDENTITY if signature.has_certificates else Signature.AD_HOC


def _likely_scheme(signature: Span) -> Scheme:
    """Guess a signature's hashing from its size: SHA-256, with 4K pages or else 16K pages."""
    small, large = (Scheme(SHA256, shift) for shift in _PAGE_SHIFTS)
    return small if small.page_count(signature.start) * small.width < signature.size else large


def _hash_pages(code: Iterable[bytes], schemes: Collection[Scheme]) -> dict[Scheme, bytes]:
    if not schemes:
        return {}
    hashers = {scheme: PageHasher(scheme) for scheme in schemes}
    for chunk in code:
        for hasher in hashers.values():
            hasher.update(chunk)
    return {scheme: hasher.hashes() for scheme, hasher in hashers.items()}


def _blob_spans(data: bytes) -> Iterator[tuple[int, Span]]:
    magic, length, count = struct.unpack_from(">3I", data)
    has_possible_size = length <= len(data) and count <= _MOST_BLOBS
    if magic != SIGNATURE_MAGIC or not has_possible_size:
        raise ValueError("not an embedded signature")
    index = [struct.unpack_from(">2I", data, 12 + 8 * entry) for entry in range(count)]
    if len(dict(index)) < count:
        raise ValueError("a slot is filled twice")
    end = 12 + 8 * count
    for slot, offset in sorted(index, key=lambda entry: entry[1]):
        _, size = BLOB_HEADER.unpack_from(data, offset)
        is_in_free_room = end <= offset and offset + size <= length
        if not is_in_free_room or size < BLOB_HEADER.size:
            raise ValueError("a blob is out of place")
        yield slot, Span.sized(offset, size)
        end = offset + size


def _directory(data: bytes, span: Span) -> Directory:
    blob = data[span.start : span.end]
    magic, _, version, flags, hashes, identifier, slots, pages, limit = struct.unpack_from(
        ">9I", blob
    )
    if magic != DIRECTORY_MAGIC or version >> 16 != 2:
        raise ValueError("not a code directory of a known kind")
    scheme = _scheme(blob)
    if pages != scheme.page_count(limit):
        raise ValueError("the hashes do not fit the code")
    width = scheme.width
    identifier_end = blob.index(b"\0", identifier)
    # The signer writes page hashes in place, so nothing else may lie among them.
    hashes_end = hashes + pages * width
    slots_fit = slots <= _MOST_BLOBS and hashes - slots * width >= _fields_end(version)
    hashes_fit = slots_fit and hashes_end <= len(blob)
    identifier_overlaps = identifier < hashes_end and identifier_end >= hashes
    if not hashes_fit or identifier_overlaps:
        raise ValueError("the hashes are out of place")
    # The hashes of the other slots lie before those of the pages, counting backwards.
    recorded = {
        slot: blob[hashes - slot * width : hashes - (slot - 1) * width]
        for slot in range(1, slots + 1)
    }
    has_exec_segment, has_runtime = version >= EXEC_SEGMENT_VERSION, version >= RUNTIME_VERSION
    return Directory(
        scheme=scheme,
        identifier=blob[identifier:identifier_end],
        flags=flags,
        code_limit=limit,
        exec_segment=struct.unpack_from(">3Q", blob, 64) if has_exec_segment else None,
        runtime=struct.unpack_from(">I", blob, 88)[0] if has_runtime else 0,
        slot_hashes={slot: digest for slot, digest in recorded.items() if any(digest)},
        page_hashes=Span.sized(span.start + hashes, pages * width),
    )


def _scheme(directory: bytes) -> Scheme:
    width, hash_type, _, page_shift = struct.unpack_from("4B", directory, 36)
    if hash_type not in _ALGORITHMS or page_shift not in _PAGE_SHIFTS:
        raise ValueError("not a known way to hash pages")
    scheme = Scheme(hash_type, page_shift)
    if width != scheme.width:
        raise ValueError("the hashes have the wrong width")
    return scheme


def _fields_end(version: int) -> int:
    """Return the size of the fixed fields in a code directory of this version."""
    if version >= RUNTIME_VERSION:
        return 96
    if version >= EXEC_SEGMENT_VERSION:
        return 88
    return 44
