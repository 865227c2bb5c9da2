"""Read a wheel's name and .dist-info, without the cost of reading its other files."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from wheelfix.archives.safety import require_metadata_size
from wheelfix.archives.wheel import repair_record
from wheelfix.archives.wheel.metadata import WheelName, read_fields
from wheelfix.archives.zip.reader import ZipReader
from wheelfix.model.package import Limits, RepairRecord
from wheelfix.names import normalise_project


class Outline(NamedTuple):
    """A wheel's project, version, platform tags and requirements, and its wheelfix.json if any."""

    path: Path
    project: str  # normalised
    version: str
    platforms: tuple[str, ...]
    requirements: tuple[str, ...]
    record: RepairRecord
    extras: frozenset[str] = frozenset()  # normalised


def read_outline(path: Path, limits: Limits) -> Outline:
    """Summarise a wheel, reading only its METADATA and any wheelfix.json from an earlier repair."""
    name = WheelName.parse(path.name)
    with closing(ZipReader(path, limits)) as archive:
        metadata = _info_file(archive, "METADATA", limits)
        recorded = _info_file(archive, repair_record.FILE_NAME, limits)
    record = RepairRecord()
    if recorded:
        record = repair_record.parse_repair_record(repair_record.FILE_NAME, recorded)
    requirements = read_fields(metadata, "Requires-Dist")
    project = normalise_project(name.project)
    extras = frozenset(map(normalise_project, read_fields(metadata, "Provides-Extra")))
    return Outline(path, project, name.version, name.platforms, requirements, record, extras)


def _info_file(archive: ZipReader, base_name: str, limits: Limits) -> bytes:
    """Return the bytes of a file in the wheel's .dist-info, or b"" if it has no such file."""
    for entry in archive.entries:
        top, _, rest = entry.filename.partition("/")
        if top.endswith(".dist-info") and rest == base_name:
            require_metadata_size(entry.filename, entry.file_size, limits)
            return archive.read(entry)
    return b""
