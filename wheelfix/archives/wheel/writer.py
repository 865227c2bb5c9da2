"""Lay out the repaired wheel: which files it has, under which names, in which order."""

import hashlib
import stat
import time
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from wheelfix.archives.base import Encoding
from wheelfix.archives.safety import files_that_are_also_folders
from wheelfix.archives.wheel import repair_record
from wheelfix.archives.wheel.metadata import replace_fields, retag
from wheelfix.archives.wheel.record import render_record
from wheelfix.archives.zip.writer import Content, Copied, DateTime, Entry, Shared, write_zip
from wheelfix.errors import UnfixableError
from wheelfix.model.package import RepairRecord, Revision

if TYPE_CHECKING:
    from wheelfix.archives.wheel.package import Wheel

_FIRST_ZIP_SECOND, _LAST_ZIP_SECOND = 315532800, 4354819198


class _Content(NamedTuple):
    data: Content
    size: int
    sha256: str
    mode: int = 0o644


def write_wheel(
    wheel: "Wheel", revision: Revision, target: Path, encoding: Encoding
) -> dict[str, int]:
    """Write the repaired wheel with a new RECORD, and return each file's compressed size."""
    record = f"{wheel.info}/RECORD"
    contents = _contents(wheel, revision)
    del contents[record]
    rename = _renamer(wheel, revision)
    # .dist-info goes last, as the wheel specification recommends.
    names = sorted(contents, key=lambda name: name.startswith(f"{wheel.info}/"))
    listed = [(rename(n), contents[n].sha256, contents[n].size) for n in names if n[-1] != "/"]
    contents[record] = _generated(render_record(rename(record), listed))

    originals = {entry.filename: entry for entry in wheel.zip.entries}
    fixed_time = None if encoding.timestamp is None else _zip_time(encoding.timestamp)
    entries = {}
    for name in (*names, record):
        data, size, _, mode = contents[name]
        old = originals.get(name)
        date_time = fixed_time or (old or originals[record]).date_time
        if name in revision.executables:
            old, mode = None, 0o755
        attributes = (
            (old.external_attr, old.create_system) if old else ((stat.S_IFREG | mode) << 16,)
        )
        entries[rename(name)] = Entry(rename(name), size, data, date_time, *attributes)
    for name in files_that_are_also_folders(entries):
        problem = "would be both a file and a folder once the wheel is repaired"
        raise UnfixableError(problem, "Build the wheel without it.", file=name)
    return write_zip(target, list(entries.values()), encoding.level, wheel.deflater)


def _contents(wheel: "Wheel", revision: Revision) -> dict[str, _Content]:
    """Map each file of the repaired wheel to its data, size, hash and mode.

    The keys are the names before `_renamer` renames the .dist-info and .data folders. RECORD is
    still the old one.
    """
    hashes = {member.name: member.sha256 for member in wheel.contents.members.values()}
    dropped = {*revision.removed, *wheel.contents.signatures}
    contents = {
        entry.filename: _Content(
            _copy(wheel, entry), entry.file_size, hashes.get(entry.filename, "")
        )
        for entry in wheel.zip.entries
        if entry.filename not in dropped
    }
    for file in sorted(revision.files, key=lambda file: file.member.name):
        member = file.member
        content = file.location if file.streams is None else Shared(file.location, file.streams)
        contents[member.name] = _Content(content, member.size, member.sha256, member.mode)
    for base_name, data in _revised_metadata(wheel, revision).items():
        contents[f"{wheel.info}/{base_name}"] = _generated(data)
    if revision.record == RepairRecord():
        contents.pop(f"{wheel.info}/{repair_record.FILE_NAME}", None)
    return contents


def _copy(wheel: "Wheel", entry: zipfile.ZipInfo) -> Copied:
    return Copied(partial(wheel.zip.compressed, entry), entry.compress_type, entry.CRC)


def _generated(data: bytes) -> _Content:
    return _Content(data, len(data), hashlib.sha256(data).hexdigest())


def _revised_metadata(wheel: "Wheel", revision: Revision) -> dict[str, bytes]:
    """Return the new bytes of the .dist-info files that a repair rewrites, except RECORD."""
    files = {"WHEEL": retag(wheel.metadata_file("WHEEL"), wheel.revised_name(revision))}
    if revision.version or revision.requirements is not None:
        data = wheel.metadata_file("METADATA")
        if revision.version:
            data = replace_fields(data, "Version", [revision.version])
        if revision.requirements is not None:
            data = replace_fields(data, "Requires-Dist", revision.requirements)
        files["METADATA"] = data
    if revision.record:
        files[repair_record.FILE_NAME] = repair_record.render_repair_record(revision.record)
    return files


def _renamer(wheel: "Wheel", revision: Revision) -> Callable[[str], str]:
    """Return a function that maps a file's name in the input wheel to that in the repaired one.

    If the repair changes the version, the function renames the .dist-info and .data folders to
    match. If .data/purelib holds a binary, it moves all of that folder to .data/platlib.
    """
    # Where purelib and platlib are two directories, no relative path leads from one to the other.
    leave_purelib = any(
        member.binary and ".data/purelib/" in member.name
        for member in wheel.contents.members.values()
    )

    def rename(name: str) -> str:
        top, slash, rest = name.partition("/")
        stem, _, suffix = top.rpartition(".")
        if not slash or suffix not in ("dist-info", "data"):
            return name
        if suffix == "data" and leave_purelib and rest.startswith("purelib/"):
            rest = "platlib/" + rest.removeprefix("purelib/")
        if revision.version:
            stem = f"{stem.rpartition('-')[0] or stem}-{revision.version}"
        return f"{stem}.{suffix}/{rest}"

    return rename


def _zip_time(timestamp: int) -> DateTime:
    return time.gmtime(min(max(timestamp, _FIRST_ZIP_SECOND), _LAST_ZIP_SECOND))[:6]
