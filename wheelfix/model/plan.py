"""The wanted state of a package: one edit for each binary, new files, and its metadata."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import field
from pathlib import Path
from typing import NamedTuple

from wheelfix.model.binary import Image, Linkage
from wheelfix.model.graph import Location, SharedObject
from wheelfix.model.package import Member, Revision
from wheelfix.model.resources import Overwrite
from wheelfix.model.sources import Hook
from wheelfix.structures import structure


class Difference(NamedTuple):
    """One change that an edit makes to a binary, such as a renamed needed library.

    `kind` takes the same values as in a report's Change. `old` is None for an addition, and `new`
    for a removal.
    """

    kind: str
    old: str | None
    new: str | None


@structure()
class Edit(ABC):
    """A planned edit of one binary file: its source, its new path and the headers it is to have.

    Each system has a subclass, with what its editor needs.
    """

    source: SharedObject  # any image of the file to start from
    member: Member  # the result's name, path and mode
    wanted: Mapping[str, Linkage]  # by arch
    strip: bool
    # The overwrites are made first, and the system's editor starts from their result.
    overwrites: tuple[Overwrite, ...] = field(default=(), kw_only=True)

    @property
    def images(self) -> list[Image]:
        """The source file's unedited images, for those CPUs that the edit changes."""
        return [image for image in self.source.images if image.arch in self.wanted]

    @property
    def is_a_second_copy(self) -> bool:
        """Whether the edit copies a package's own file to a second folder, and keeps the original.

        Only Windows repairs do that, since a DLL must lie where the loader looks.
        """
        return False

    @abstractmethod
    def differences(self, image: Image) -> Iterator[Difference]:
        """Yield each change that the edit makes to one image, for the report."""


class GeneratedFile(NamedTuple):
    """A file that a repair writes without a binary editor, such as an import hook or a licence."""

    member: Member
    # Returns the file's bytes, given its old ones if it `amends`, or else empty ones.
    render: Callable[[bytes], bytes]
    purpose: str = ""  # its text in the list of changes; if empty, the file is not listed
    amends: bool = False
    source: str = ""  # for a copied file, its real path on this machine


class DebugFile(NamedTuple):
    """A file for --debug-dir, with the symbols and debug information stripped from one binary."""

    name: str  # in --debug-dir
    location: Path  # where it is staged
    is_full: bool  # it has debug information, and not only symbols


class Expectation(NamedTuple):
    """A check on a repair: the binary at `requester` must then load the library at `provider`."""

    requester: str
    arch: str
    provider: str


class Plan(NamedTuple):
    """All that a repair is to do to a package, and what must hold afterwards."""

    edits: tuple[Edit, ...] = ()
    files: tuple[GeneratedFile, ...] = ()
    expectations: frozenset[Expectation] = frozenset()
    revision: Revision = Revision()  # the changes that need no staged file
    rewrites_metadata: bool = False
    unlicensed: tuple[str, ...] = ()  # the copies for which no licence text was found
    hooks: Mapping[str, Hook] = {}  # the hooks that the system asks for, by their source files

    @property
    def copies(self) -> dict[str, str]:
        """The real path on this machine of each copied file, by its name in the package."""
        binaries = (edit for edit in self.edits if edit.source.location is Location.COPY)
        found = {edit.member.name: edit.source.path for edit in binaries}
        found.update((file.member.name, file.source) for file in self.files if file.source)
        return dict(sorted(found.items()))

    @property
    def is_empty(self) -> bool:
        """Whether the plan changes nothing."""
        changes_files = self.edits or self.files or self.rewrites_metadata
        return not changes_files and self.revision == Revision()


def name_differences(
    old: Linkage, new: Linkage, renames: Mapping[str, str]
) -> Iterator[Difference]:
    """Yield the changes from `old` to `new` in a binary's own name and its needed libraries.

    `renames` maps old library names to new ones, so that a rename is one change and not a removal
    and an addition.
    """
    if old.name != new.name:
        yield Difference("name", old.name, new.name)
    renamed = {name: renames[name] for name in old.needed if name in renames}
    for name, new_name in renamed.items():
        yield Difference("needed", name, new_name)
    staying, accounted_for = {*new.needed, *renamed}, {*old.needed, *renamed.values()}
    for name in old.needed:
        if name not in staying:
            yield Difference("needed", name, None)
    for name in new.needed:
        if name not in accounted_for:
            yield Difference("needed", None, name)


def search_path_text(tag: str, linkage: Linkage) -> str | None:
    """Format search paths for a report, as in "RPATH a:b". Return None if there are none."""
    return f"{tag} {':'.join(linkage.search_paths)}" if linkage.search_paths else None
