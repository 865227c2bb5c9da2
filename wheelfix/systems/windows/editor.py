"""The planned edit of one PE file, and the editor that makes and verifies it."""

import filecmp
import shutil
from collections.abc import Iterator
from pathlib import Path

from wheelfix.formats.pe.edit import Changes, edit_pe
from wheelfix.formats.pe.image import PeImage, pe
from wheelfix.formats.pe.proof import code_difference
from wheelfix.model.binary import Binary, Image, Import, Linkage
from wheelfix.model.graph import SharedObject
from wheelfix.model.package import Member
from wheelfix.model.plan import Difference, Edit
from wheelfix.planning.editor import Editor
from wheelfix.structures import structure


@structure()
class PeEdit(Edit):
    """The planned edit of one PE file: changes to its import table, or only a new path."""

    changes: Changes
    source_stays: bool

    @classmethod
    def of(
        cls, source: SharedObject, member: Member, changes: Changes, source_stays: bool = False
    ) -> "PeEdit":
        """Return the edit that writes `source`, with these changes, as the package's file `member`.

        `source_stays` says that the original file is kept too, so that `member` is a copy of it.
        """
        image = pe(source)
        renamed = (changes.renames.get(name, name) for name in image.linkage.needed)
        needed = dict.fromkeys(name.lower() for name in (*renamed, *changes.additions))
        wanted = {image.arch: Linkage(needed=tuple(needed))}
        return cls(source, member, wanted, False, changes, source_stays)

    @property
    def is_a_plain_copy(self) -> bool:
        """Is the file only copied to a new path, with no byte changed?"""
        return self.changes == Changes() and not self.overwrites

    @property
    def is_a_second_copy(self) -> bool:
        return self.source.in_package and self.source_stays

    @property
    def voids_a_signature(self) -> bool:
        """Does the edit change a file that has an Authenticode signature?"""
        return pe(self.source).is_signed and not self.is_a_plain_copy

    def differences(self, image: Image) -> Iterator[Difference]:
        for old, new in self.changes.renames.items():
            yield Difference("needed", old, new)
        for name in self.changes.additions:
            yield Difference("needed", None, name)
        if self.changes.clears_load_flags:
            flags = pe(self.source).load_flags
            yield Difference("header", f"it has the DependentLoadFlags {flags:#x}", None)
        if self.voids_a_signature:
            yield Difference("signature", "Authenticode", None)


class PeEditor(Editor):
    """Writes edited PE files, and verifies their imports, exports and code."""

    def edit(self, edit: Edit, original: Path, target: Path) -> None:
        assert isinstance(edit, PeEdit)
        if edit.is_a_plain_copy:
            shutil.copyfile(original, target)
        else:
            edit_pe(original, target, edit.changes, edit.source.label)

    def fault(self, edit: Edit, original: Path, edited: Path, result: Binary | None) -> str | None:
        assert isinstance(edit, PeEdit)
        if edit.is_a_plain_copy:
            return None if filecmp.cmp(original, edited, shallow=False) else "it is no true copy"
        new = result.images[0] if result else None
        if not isinstance(new, PeImage) or new.damage:
            return "it can no longer be read"
        difference = image_difference(pe(edit.source), new, edit.changes)
        return difference or code_difference(original, edited)


def image_difference(old: PeImage, new: PeImage, changes: Changes) -> str | None:
    """Return what is wrong with `new` as the result of applying `changes` to `old`, or None.

    The text is a clause such as "its exports have changed".
    """
    renames = {name: to.lower() for name, to in changes.renames.items()}
    added = {name.lower(): ordinal for name, ordinal in changes.additions.items()}
    wanted = {s._replace(library=renames.get(s.library, s.library)) for s in old.imports}
    wanted |= {Import(f"#{ordinal}", "", name) for name, ordinal in added.items()}
    deferred = {renames.get(name, name) for name in old.deferred} - added.keys()
    if set(new.imports) != wanted or new.deferred != deferred:
        return "it does not have the imports that were asked for"
    if (new.exports, new.ordinals, new.forwards) != (old.exports, old.ordinals, old.forwards):
        return "its exports have changed"
    if new.load_flags != (0 if changes.clears_load_flags else old.load_flags):
        return "its DependentLoadFlags are not those that were asked for"
    return None
