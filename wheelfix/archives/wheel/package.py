"""A wheel: read and checked in one parallel pass, and written without unpacking it."""

import hashlib
import posixpath
import re
import stat
import zipfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from wheelfix.archives.base import Archive, Encoding
from wheelfix.archives.safety import files_that_are_also_folders, require_metadata_size
from wheelfix.archives.streaming import stream_by
from wheelfix.archives.traits import WHEEL
from wheelfix.archives.wheel import repair_record
from wheelfix.archives.wheel.metadata import WheelName, read_fields
from wheelfix.archives.wheel.python_source import (
    is_python,
    is_too_large,
    looks_for_files,
    read_python,
)
from wheelfix.archives.wheel.record import Row, parse_record
from wheelfix.archives.zip.deflater import Deflater
from wheelfix.archives.zip.reader import WHOLE_MEMBER_BYTES, ZipReader
from wheelfix.archives.zip.uploads import layout_fault
from wheelfix.errors import DamagedPackageError, UsageError
from wheelfix.formats.reading import read_binary
from wheelfix.host.source import ExcerptedSource
from wheelfix.host.workers import Workers
from wheelfix.model.package import PREFIX, Contents, Limits, Member, RepairRecord, Revision

_BATCH_BYTES = 2 << 20
_HIGHEST_DEFLATE_LEVEL = 9
_SIGNATURES = ("RECORD.jws", "RECORD.p7s")


class Wheel(Archive):
    """An open wheel, read once to check its files against RECORD and to parse its binaries."""

    def __init__(
        self, path: Path, limits: Limits, workers: Workers, site_packages: str | None = None
    ) -> None:
        """Open a wheel, hash all its files, parse its binaries and search its Python source.

        `site_packages` is the path at which to model it as installed, if not the default under
        PREFIX.
        """
        self.path, self.workers, self._limits = path, workers, limits
        self.deflater = Deflater(workers)
        self._looks_for_files = False
        self.name = WheelName.parse(path.name)
        self.zip = ZipReader(path, limits)
        try:
            self.files = {e.filename: e for e in self.zip.entries if not e.is_dir()}
            self.info = self._find_info_directory()
            self._site_packages = site_packages or _site_packages(self.name)
            self.contents = self._read_contents()
        except BaseException:
            workers.stop()  # running tasks read from the file that is about to close
            self.close()
            raise

    def close(self) -> None:
        self.zip.close()

    def _find_info_directory(self) -> str:
        tops = {name.partition("/")[0] for name in self.files if "/" in name}
        found = sorted(top for top in tops if top.endswith(".dist-info"))
        if not found:
            raise DamagedPackageError("it has no .dist-info directory, so it is not a wheel")
        if len(found) > 1:
            raise DamagedPackageError(
                f"it has more than one .dist-info directory: {', '.join(found)}"
            )
        return found[0]

    def metadata_file(self, base_name: str) -> bytes:
        """Return a file of .dist-info, and raise DamagedPackageError if it is missing."""
        entry = self.files.get(f"{self.info}/{base_name}")
        if entry is None:
            raise DamagedPackageError(f"it has no {self.info}/{base_name} file")
        require_metadata_size(entry.filename, entry.file_size, self._limits)
        return self.zip.read(entry)

    def _read_contents(self) -> Contents:
        wheel_file, metadata = self.metadata_file("WHEEL"), self.metadata_file("METADATA")
        rows = parse_record(self.metadata_file("RECORD"))
        signatures = tuple(n for s in _SIGNATURES if (n := f"{self.info}/{s}") in self.files)
        members, stale = self._scan(rows)
        stale |= {
            name: "is in RECORD, but not in the wheel"
            for name in rows
            if name not in self.files and not name.endswith("/")
        }
        for unlisted in (f"{self.info}/RECORD", *signatures):
            stale.pop(unlisted, None)
        tags = read_fields(wheel_file, "Tag")
        if {p for tag in tags for p in tag.rpartition("-")[2].split(".")} != {*self.name.platforms}:
            stale[f"{self.info}/WHEEL"] = "lists other platform tags than the wheel's file name"
        return Contents(
            traits=WHEEL,
            project=self.name.project,
            root=PREFIX,
            members=members,
            version=self.name.version,
            platforms=self.name.platforms,
            interpreters=self.name.interpreters,
            requirements=read_fields(metadata, "Requires-Dist"),
            requires_python=",".join(read_fields(metadata, "Requires-Python")),
            looks_for_files=self._looks_for_files,
            stale=stale,
            layout_fault=layout_fault(self.zip),
            signatures=signatures,
            record=self._read_repair_record(),
            site_packages=self._site_packages,
            info_directory=self.info,
            read_member=self._read_member,
        )

    def _read_member(self, member: Member) -> bytes:
        """Return the original bytes of a file in the wheel, or b"" for one that a repair adds."""
        entry = self.files.get(member.name)
        return self.zip.read(entry) if entry else b""

    def _read_repair_record(self) -> RepairRecord:
        name = f"{self.info}/{repair_record.FILE_NAME}"
        if name not in self.files:
            return RepairRecord()
        return repair_record.parse_repair_record(name, self.metadata_file(repair_record.FILE_NAME))

    def _scan(self, rows: Mapping[str, Row]) -> tuple[dict[str, Member], dict[str, str]]:
        """Read every file in the wheel. Return the files, and the ways in which RECORD is wrong.

        The first mapping has the files by installed path. The second maps the name of each file
        that disagrees with RECORD to a phrase that says how.
        """
        self.workers.begin("reading", sum(entry.file_size for entry in self.files.values()))
        batches = self.workers.map(
            lambda batch: [self._scan_member(e, rows.get(e.filename)) for e in batch],
            _batches(self.files.values()),
            lambda batch: min(batch[0].file_size + batch[0].compress_size, WHOLE_MEMBER_BYTES),
        )
        scanned = {member.name: (member, fault) for batch in batches for member, fault in batch}
        members: dict[str, Member] = {}
        for name in self.files:
            member = scanned[name][0]
            if (other := members.setdefault(member.path, member)) is not member:
                raise DamagedPackageError(f"{other.name} and {name} are installed as one file")
        for path in files_that_are_also_folders(members):
            raise DamagedPackageError(f"{members[path].name} is both a file and a folder")
        return members, {name: fault for name in self.files if (fault := scanned[name][1])}

    def _scan_member(self, entry: zipfile.ZipInfo, row: Row | None) -> tuple[Member, str | None]:
        """Hash and parse one file. Return it, and how it disagrees with RECORD, if it does.

        `row` is its row in RECORD, if any. This also sets `_looks_for_files` if the file is Python
        code that may locate the wheel's own files.
        """
        reader = self.zip.open(entry)
        sha256 = hashlib.sha256()
        algorithm = row.algorithm if row else ""
        recorded = sha256 if algorithm in ("", "sha256") else hashlib.new(algorithm)
        path = self._installed_path(entry.filename)
        is_source, text = is_python(path, entry.file_size), []

        def hashed_blocks() -> Iterator[bytes | bytearray]:
            for block in reader.blocks():
                if is_source:
                    text.append(block)
                sha256.update(block)
                if recorded is not sha256:
                    recorded.update(block)
                self.workers.advance(len(block))
                yield block

        is_binary, excerpts = stream_by(hashed_blocks(), entry.file_size, WHOLE_MEMBER_BYTES)
        data = ExcerptedSource(reader.source, excerpts) if excerpts else reader.source
        source = b"".join(text)
        is_unread = path.endswith(".pyc") or is_too_large(path, entry.file_size)
        # The flag is for the whole wheel, so skip the slow search once it is set. Bytecode and huge
        # sources are not searched, and are assumed to match.
        if not self._looks_for_files and (is_unread or looks_for_files(source)):
            self._looks_for_files = True
        member = Member(
            name=entry.filename,
            path=path,
            size=entry.file_size,
            mode=_installed_mode(entry),
            sha256=sha256.hexdigest(),
            binary=read_binary(data, entry.filename) if is_binary else None,
            python=read_python(source, path) if is_source else None,
        )
        return member, row.fault(recorded.digest(), member.size) if row else "is not in RECORD"

    def _installed_path(self, name: str) -> str:
        name = posixpath.normpath(name)
        top, _, rest = name.partition("/")
        scheme, _, inner = rest.partition("/")
        if not top.endswith(".data") or not inner:
            return f"{self._site_packages}/{name}"
        if scheme in ("purelib", "platlib"):
            return f"{self._site_packages}/{inner}"
        directory = {"scripts": "bin/", "data": ""}.get(scheme, f"include/{self.name.project}/")
        return f"{PREFIX}/{directory}{inner}"

    def originals(self, names: Collection[str], staging: Path) -> Mapping[str, Path]:
        paths = {name: staging / f"original-{number}" for number, name in enumerate(names)}

        def extract(name: str) -> None:
            with open(paths[name], "wb") as file:
                for block in self.zip.open(self.files[name]).blocks():
                    file.write(block)
                    self.workers.advance(len(block))

        self.workers.begin("unpacking", sum(self.files[name].file_size for name in names))
        self.workers.map(extract, names, lambda n: min(self.files[n].file_size, WHOLE_MEMBER_BYTES))
        return paths

    def revised_name(self, revision: Revision) -> WheelName:
        """Return the wheel's name with the version and tags that a repair gives it."""
        pairs = [each.split("-") for each in revision.interpreters or self.name.interpreters]
        return replace(
            self.name,
            pythons=".".join(dict.fromkeys(python for python, _ in pairs)),
            abis=".".join(dict.fromkeys(abi for _, abi in pairs)),
            version=revision.version or self.name.version,
            platforms=revision.platforms or self.name.platforms,
        )

    def file_name(self, revision: Revision) -> str:
        return str(self.revised_name(revision))

    def encoding(self, level: int | None, timestamp: int | None) -> Encoding:
        if level and level > _HIGHEST_DEFLATE_LEVEL:
            raise UsageError(f"-z is {level}", "For a wheel, give a level from 0 to 9.")
        return super().encoding(level, timestamp)

    def compress_early(self, file: Path, encoding: Encoding) -> None:
        self.deflater.begin_early(file, file.stat().st_size, encoding.level)

    def write(self, revision: Revision, target: Path, encoding: Encoding) -> Mapping[str, int]:
        from wheelfix.archives.wheel.writer import write_wheel

        return write_wheel(self, revision, target, encoding)

    def stored_sizes(self) -> Mapping[str, int]:
        return {name: entry.compress_size for name, entry in self.files.items()}


def _installed_mode(entry: zipfile.ZipInfo) -> int:
    """Return a member's mode. pip keeps the run bit only of one that is marked a regular file."""
    mode = entry.external_attr >> 16
    return mode & (0o777 if stat.S_ISREG(mode) else 0o666) or 0o644


def _site_packages(name: WheelName) -> str:
    """Return where a wheel is modelled as installed, as in /<prefix>/lib/python3.11/site-packages.

    The folder is python3 if the ABI tag gives no single version.
    """
    exact = re.fullmatch(r"cp(\d)(\d+t?)[dmu]*", name.abis)
    return f"{PREFIX}/lib/python{f'{exact[1]}.{exact[2]}' if exact else '3'}/site-packages"


def _batches(entries: Collection[zipfile.ZipInfo]) -> Iterator[list[zipfile.ZipInfo]]:
    """Group a wheel's files into reading tasks of at least a minimum size, the largest files first.

    Starting with the largest keeps every thread busy. Small files share a task, since starting one
    for each would cost more than reading it.
    """
    batch, size = [], 0
    for entry in sorted(entries, key=lambda entry: -entry.file_size):
        batch.append(entry)
        size += entry.file_size + 512
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
