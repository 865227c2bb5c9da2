"""Keep the RECORD of each project true when its installed files are repaired."""

import csv
import hashlib
import io
import os
import posixpath
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from wheelfix.archives.conda.environment import CONDA_META, CondaMeta, read_metadata
from wheelfix.archives.directory.projects import Project, owners_among, records_in
from wheelfix.archives.wheel.record import record_row
from wheelfix.errors import DamagedPackageError
from wheelfix.host.paths import real_path
from wheelfix.model.package import Limits, Member, Revision

_Row = tuple[str, str, str]


def projects_around(root: Path, limits: Limits) -> list[Project]:
    """Those of the nearest environment, for an input that is only a part of one."""
    for directory in root.parents:
        if records := records_in(directory):
            return [Project(record, limits) for record in records]
    return []


def projects_among(root: Path, names: Iterable[str], limits: Limits) -> Iterator[Project]:
    """In any folder, even one that is not judged as a site-packages."""
    for name in names:
        if name.endswith(".dist-info/RECORD"):
            with suppress(DamagedPackageError):  # it cannot be made less true
                yield Project(root / name, limits)


def without_condas(projects: Iterable[Project], limits: Limits) -> Iterator[Project]:
    """A RECORD that conda installed is one of conda's files, and its hash is in conda-meta."""
    listed: dict[Path, Mapping[str, str]] = {}
    for project in projects:
        prefix = project.prefix
        if prefix not in listed:
            is_condas = os.path.isdir(prefix / CONDA_META)
            listed[prefix] = CondaMeta(prefix, limits).environment.owners if is_condas else {}
        if (project.info / "RECORD").relative_to(prefix).as_posix() not in listed[prefix]:
            yield project


def revised_project_records(
    projects: list[Project],
    members: Mapping[str, Member],
    revision: Revision,
    limits: Limits,
) -> dict[Path, bytes]:
    """The new bytes of each that has to change."""
    written = {file.member.path: file.member for file in revision.files}
    links = {link.path: link for link in revision.links}
    changed = written | links
    removed = {members[name].path for name in revision.removed} - changed.keys()
    after = {member.path: member for member in members.values()} | changed
    # The row of a symlink describes its target, which is what a reader of the file gets.
    targets = {path: _target(path, after) for path, member in after.items() if member.link}
    holds = written | {
        path: after[target]
        for path, target in targets.items()
        if target in after and (path in links or target in written)
    }
    owners, records = owners_among(projects), {}
    for project in projects:
        new = [
            path
            for path in sorted(changed.keys() - owners.keys())
            if revision.adopters.get(path) == project.name
            or owners.get(targets.get(path, "")) is project
        ]
        if new or not project.sizes.keys().isdisjoint((*holds, *removed)):
            record = project.info / "RECORD"
            old = read_metadata(record, limits)
            records[record] = _rewritten(project, old, new, holds, removed.__contains__)
    return records


def _target(path: str, members: Mapping[str, Member]) -> str:
    for _ in range(40):
        if path not in members or not (link := members[path].link):
            break
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), link))
    return path


def _rewritten(
    project: Project,
    old: bytes,
    new: list[str],
    holds: Mapping[str, Member],
    is_removed: Callable[[str], bool],
) -> bytes:
    rows = [row for row in csv.reader(io.StringIO(old.decode("utf-8-sig"), newline="")) if row]
    rows += [[posixpath.relpath(path, project.site.as_posix()), "", ""] for path in new]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\r\n" if b"\r\n" in old else "\n")
    for row in rows:
        path = "" if "\0" in row[0] else project.path_of(row[0])
        # A symlink that was not examined may lie in another folder, or be another run's.
        if path not in holds and not is_removed(path) and os.path.islink(path):
            path = _first_among(path, holds)
        if path in holds:
            writer.writerow(_row(row[0], holds[path]))
        elif not is_removed(path):
            writer.writerow(row)
    return text.getvalue().encode(errors="surrogateescape")


def _first_among(link: str, paths: Container[str]) -> str:
    """The first of these that a symlink on disk leads through; or else the symlink."""
    path = link
    for _ in range(40):
        if path in paths or not os.path.islink(path):
            break
        folder, name = os.path.split(os.path.join(os.path.dirname(path), os.readlink(path)))
        path = posixpath.join(real_path(folder), name)
    return path if path in paths else link


def _row(listed: str, file: Member) -> _Row:
    if not (sha256 := file.sha256):
        with open(file.path, "rb") as unchanged:
            sha256 = hashlib.file_digest(unchanged, "sha256").hexdigest()
    return record_row(listed, sha256, file.size)
