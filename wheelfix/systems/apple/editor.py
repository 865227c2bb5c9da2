"""The planned edit of one Mach-O file, and the editor that makes and verifies it."""

from collections.abc import Iterator
from pathlib import Path

from wheelfix.formats.macho.edit import edit_macho
from wheelfix.formats.macho.flaws import MENDABLE
from wheelfix.formats.macho.image import MachOImage, Signature
from wheelfix.formats.macho.proof import code_difference
from wheelfix.model.binary import Binary, Image
from wheelfix.model.plan import Difference, Edit, name_differences, search_path_text
from wheelfix.planning.editor import Editor


class MachOEdit(Edit):
    """The planned edit of one Mach-O file: the new load commands of each slice."""

    def differences(self, image: Image) -> Iterator[Difference]:
        assert isinstance(image, MachOImage)
        old, new = image.linkage, self.wanted[image.arch]
        renames = {a: b for a, b in zip(old.needed, new.needed, strict=True) if a != b}
        yield from name_differences(old, new, renames)
        if old.search_paths != new.search_paths:
            texts = (search_path_text(image.search_tag, side) for side in (old, new))
            yield Difference("search-path", *texts)
        for text in sorted(flaw.value for flaw in image.flaws & MENDABLE):
            yield Difference("header", f"it {text}", None)
        if image.signature is not Signature.NONE or "arm64" in image.arch:
            yield Difference("signature", image.signature.value, Signature.AD_HOC.value)


class MachOEditor(Editor):
    """Writes and signs edited Mach-O files, and verifies that their code is unchanged."""

    def edit(self, edit: Edit, original: Path, target: Path) -> None:
        edit_macho(original, target, edit.wanted, edit.source.label, alone=edit.source.is_copy)

    def fault(self, edit: Edit, original: Path, edited: Path, result: Binary | None) -> str | None:
        images = result.images if result else ()
        if not edit.wanted.items() <= {(image.arch, image.linkage) for image in images}:
            return "it does not have the load commands that were asked for"
        flaws = {i.arch: i.flaws for i in edit.source.images if isinstance(i, MachOImage)}
        for image in images:
            assert isinstance(image, MachOImage)
            if new := image.flaws - flaws.get(image.arch, frozenset()):
                return min(f"it {flaw.value}" for flaw in new)
        return code_difference(original, edited)
