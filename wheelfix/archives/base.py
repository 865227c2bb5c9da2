"""What the pipeline needs from every kind of package."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from wheelfix.host.workers import Workers
from wheelfix.model.package import Contents, Member, Revision
from wheelfix.structures import structure

Commit = Callable[[], AbstractContextManager[None]]


@structure()
class Encoding:
    """The settings for writing an archive: its compression level and its timestamp."""

    level: int | None = None  # -z; None for the format's default
    timestamp: int | None = None  # SOURCE_DATE_EPOCH


class Package(ABC):
    """An input that has been read and found undamaged: a wheel, a conda package or a directory."""

    path: Path
    contents: Contents
    workers: Workers
    # For an environment: the contents of each installed package that is judged separately.
    parts: Sequence[Contents] = ()

    def others(self) -> Iterable[Contents]:
        """Return the installed packages that --package did not name, but that Python may import.

        Only those with a binary are included. Call this only if the input is an environment.
        """
        return ()

    @abstractmethod
    def originals(self, names: Collection[str], staging: Path) -> Mapping[str, Path]:
        """Map each named file of the package to a path on disk that has its original bytes.

        An archive extracts them into the folder `staging`. A directory gives its own files, so they
        must only be read.
        """

    def encoding(self, level: int | None, timestamp: int | None) -> Encoding:
        """Return the compression level and timestamp to write with. Level -1 means the default.

        A wheel raises UsageError for a level above 9.
        """
        return Encoding(None if level == -1 else level, timestamp)

    def compress_early(self, file: Path, encoding: Encoding) -> None:  # noqa: B027
        """Start compressing an edited file in the background, so that `write` has less to do.

        Call it while the repair is still being verified. Only a wheel does anything.
        """

    def files_read(self) -> Mapping[str, os.stat_result]:
        """Map each binary and info/ file of a directory to its `os.stat` from before it was read.

        The caller uses that to notice a file that changes during the run. An archive gives {}.
        """
        return {}

    def close(self) -> None:  # noqa: B027 - most kinds hold nothing open
        """Close any file that is held open."""

    def revised(self, revision: Revision) -> Contents:
        """Return the package's files and metadata as the repair will leave them; write nothing.

        The checks run again on the result, to verify the repair.
        """
        old = self.contents
        members = {m.path: m for m in old.members.values() if m.name not in revision.removed}
        members.update((file.member.path, file.member) for file in revision.files)
        members.update((link.path, link) for link in revision.links)
        programs = [member for member in members.values() if member.name in revision.executables]
        members.update((member.path, replace(member, mode=0o755)) for member in programs)
        requirements = revision.requirements
        staged = {file.member.path: file.location for file in revision.files}
        return replace(
            old,
            members=members,
            version=revision.version or old.version,
            platforms=revision.platforms or old.platforms,
            interpreters=revision.interpreters or old.interpreters,
            requirements=old.requirements if requirements is None else requirements,
            record=revision.record or old.record,
            stale={},
            layout_fault="",
            signatures=(),
            read_member=old.read_member and partial(_read_revised, old.read_member, staged),
        )


def _read_revised(
    read_original: Callable[[Member], bytes], staged: Mapping[str, Path], member: Member
) -> bytes:
    return staged[member.path].read_bytes() if member.path in staged else read_original(member)


class Part(Package):
    """One installed package of an environment, wrapped so that it can be repaired by itself."""

    def __init__(self, whole: Package, contents: Contents) -> None:
        self.path, self.workers, self.contents = whole.path, whole.workers, contents
        self._whole = whole

    def originals(self, names: Collection[str], staging: Path) -> Mapping[str, Path]:
        return self._whole.originals(names, staging)


class Unpacked(Package):
    """An input that is plain files on disk and no archive, and so is repaired in place."""

    @abstractmethod
    def apply(
        self, revision: Revision, dry_run: bool = False, commit: Commit = nullcontext
    ) -> None:
        """Make a repair's changes to the files on disk, after checking that all can be made.

        A failed check raises an error and changes nothing, and a dry run only makes the checks.
        `commit()` gives a context manager that is entered around the final renames, so that the
        caller can make a last check, and put files of its own in place in the same step.
        """


class Archive(Package):
    """A package that is one file, and is repaired by writing another."""

    def file_name(self, revision: Revision) -> str:
        """Return the file name that the repaired package is to have."""
        return self.path.name

    @abstractmethod
    def write(self, revision: Revision, target: Path, encoding: Encoding) -> Mapping[str, int]:
        """Write the repaired package to `target`, and return each file's compressed size by name.

        A conda package has no such sizes, and gives {}. The folder of `target` is a staging
        directory, which is free for scratch use.
        """

    def stored_sizes(self) -> Mapping[str, int]:
        """Return the compressed size of each file in the input, by name; {} for a conda package."""
        return {}
