"""Change the linkage of a Mach-O file. Only load commands and signatures are rewritten."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from wheelfix.errors import UnfixableError
from wheelfix.formats.macho.codesign import signature_offset, signer_for
from wheelfix.formats.macho.commands import build_header
from wheelfix.formats.macho.fat import (
    OutputSlice,
    copy_of,
    labelled_errors,
    require_distinct,
    write_fat,
)
from wheelfix.formats.macho.layout import MH_DYLIB, Layout, read_layout
from wheelfix.formats.macho.linkage import read_linkage, shortfall
from wheelfix.formats.macho.slices import FAT_ENTRIES, Slice, magic_of, read_slices
from wheelfix.formats.macho.validation import room_for_linkage
from wheelfix.formats.spans import has_data_after
from wheelfix.host.source import Source, chunks, open_source
from wheelfix.model.binary import Linkage

# LC_CODE_SIGNATURE has a 32-bit offset. This limit leaves room below 4 GiB for the signature.
_LARGEST_SIGNABLE = (1 << 32) - (1 << 28)


def edit_macho(
    original: Path, target: Path, wanted: Mapping[str, Linkage], label: str, *, alone: bool = False
) -> None:
    """Write `original` to `target` with new install names and LC_RPATHs, signed again if need be.

    `wanted` has the linkage for each architecture, and other slices are copied. If the edit cannot
    be made, as with too little header room, write nothing and raise UnfixableError, which calls the
    file `label`. Pass `alone` for a file that is copied out of its framework or app bundle, so that
    its new signature does not depend on the bundle's other files.
    """
    require_distinct([original], target)
    with open_source(original) as source, labelled_errors(label):
        slices = read_slices(source)
        if not slices or wanted.keys() - {part.cpu.arch for part in slices}:
            raise ValueError(f"{label} does not have a Mach-O slice for each of {list(wanted)}")
        _require_nothing_after(source, max(part.offset + part.size for part in slices), label)
        parts = [_part(part, wanted.get(part.cpu.arch), label, alone) for part in slices]
        magic = magic_of(source)
        with target.open("wb") as output:
            if magic in FAT_ENTRIES:
                write_fat(parts, output, magic)
            else:
                output.writelines(parts[0].content)


def _part(source: Slice, wanted: Linkage | None, label: str, alone: bool) -> OutputSlice:
    """Prepare one slice of the output: edited and signed, or a plain copy if `wanted` is None."""
    # A slice may move in a fat file, and must start on a page even if its old alignment was less.
    part = copy_of(source)._replace(align_shift=max(source.align_shift, source.cpu.page_shift))
    if wanted is None:
        return part
    layout = read_layout(source)
    if layout is None:
        raise ValueError(f"the {source.cpu.arch} slice of {label} is not one that dyld loads")
    _require_fit(layout, wanted, label)
    if not layout.must_be_signed:
        return part._replace(content=_code(layout, build_header(layout, wanted, None), source.size))
    _require_signable(layout, label)
    signer = signer_for(layout, alone)
    code = _code(layout, build_header(layout, wanted, signer.span), signer.offset)
    return part._replace(size=signer.span.end, content=signer.sign(code))


def _code(layout: Layout, header: bytes, size: int) -> Iterator[bytes]:
    """Yield an edited slice's first `size` bytes: `header`, then the rest of the old slice.

    Zeros are added if the old slice is shorter than `size`.
    """
    copied = min(size, layout.source.size)
    yield header
    yield from chunks(layout.source, len(header), copied - len(header))
    yield bytes(size - copied)


def _require_fit(layout: Layout, wanted: Linkage, label: str) -> None:
    current = read_linkage(layout)
    has_no_use_for_a_name = layout.file_type != MH_DYLIB and wanted.name is None
    keeps_its_name = (wanted.name is None) == (current.name is None) or has_no_use_for_a_name
    if len(wanted.needed) != len(current.needed) or not keeps_its_name:
        raise ValueError(f"the dylib commands of {label} can be renamed, but not added or removed")
    if any("\0" in text for text in (wanted.name or "", *wanted.needed, *wanted.search_paths)):
        raise ValueError(f"a path that is wanted for {label} contains a NUL")
    if missing := shortfall(current, wanted, room_for_linkage(layout, current), layout.wide):
        raise UnfixableError(
            f"has no room in its header: {missing} more bytes are needed",
            "Link it again with -Wl,-headerpad_max_install_names.",
            file=label,
        )


def _require_signable(layout: Layout, label: str) -> None:
    offset = signature_offset(layout)
    linkedit = layout.segment(b"__LINKEDIT")
    if offset > _LARGEST_SIGNABLE:
        raise UnfixableError(
            "is too large to be signed", "Strip it, or split it into several files.", file=label
        )
    # The signature goes at the end of __LINKEDIT, which must be free to grow.
    if (
        linkedit is None
        or not layout.content_start <= linkedit.file.start <= offset
        or any(
            other.memory.end > linkedit.memory.start or other.file.end > linkedit.file.end
            for other in layout.segments
            if other is not linkedit
        )
    ):
        raise UnfixableError(
            "cannot be signed, because __LINKEDIT is not its last segment",
            "Link it again, and run no packer or other editor on it before the repair.",
            file=label,
        )
    end = layout.signature.end if layout.signature else linkedit.file.end
    _require_nothing_after(layout.source, end, label)


def _require_nothing_after(source: Source, end: int, label: str) -> None:
    if has_data_after(source, end):
        raise UnfixableError(
            "has data appended to it, which an edit would lose or move",
            "Embed the data with -Wl,-sectcreate, or append it after the repair.",
            file=label,
        )
