"""Update the RECORD of each installed project whose files are repaired."""

import csv
import io
import os
import posixpath
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from wheelfix.archives.conda.environment import CondaMeta, read_metadata
from wheelfix.archives.directory.markers import is_conda_environment
from wheelfix.archives.directory.parts import Inventory
from wheelfix.archives.directory.projects import Project, owners_among, records_in
from wheelfix.archives.wheel.record import record_row, record_text
from wheelfix.errors import DamagedPackageError
from wheelfix.host.hashing import sha256_of
from wheelfix.host.paths import real_path
from wheelfix.model.package import Limits, Member, Revision

_MOST_LINKS = 40


def projects_near(
    root: Path,
    aliases: Iterable[Path],
    names: Iterable[str],
    inventory: Inventory | None,
    limits: Limits,
) -> list[Project]:
    """Return the projects whose RECORD may list a file below `root`, unless conda installed them.

    They are installed below `root`, or in the environment around `root` or one of its `aliases`,
    which are its paths through symlinks. `names` are the files below `root`. `inventory` has the
    projects that were found when `root` was read, if there were any.
    """
    projects = inventory.projects if inventory else _projects_around(root, limits)
    by_folder = {project.info: project for project in projects}
    for name in names:
        # `pip install --target` can leave a RECORD in any folder. But a RECORD that an installed
        # package lists as its own file belongs to a vendored copy, and is no installed project.
        if name.endswith(".dist-info/RECORD") and not (inventory and name in inventory.owners):
            with suppress(DamagedPackageError):  # a repair cannot make a damaged RECORD worse
                by_folder.setdefault((root / name).parent, Project(root / name, limits))
    for alias in aliases:
        for project in _projects_around(alias, limits):
            by_folder.setdefault(project.info, project)
    return list(_not_from_conda(by_folder.values(), limits))


def _projects_around(root: Path, limits: Limits) -> list[Project]:
    """Return the projects of the nearest environment or site-packages above a directory."""
    for directory in root.parents:
        if records := records_in(directory):
            return [Project(record, limits) for record in records]
    return []


def _not_from_conda(projects: Iterable[Project], limits: Limits) -> Iterator[Project]:
    """Yield the projects that conda did not install.

    A RECORD that conda installed must stay as it is, since its hash is in conda-meta.
    """
    listed: dict[Path, Mapping[str, str]] = {}
    for project in projects:
        prefix = project.prefix
        if prefix not in listed:
            is_conda = is_conda_environment(prefix)
            listed[prefix] = CondaMeta(prefix, limits).environment.owners if is_conda else {}
        if (project.info / "RECORD").relative_to(prefix).as_posix() not in listed[prefix]:
            yield project


def revised_project_records(
    projects: list[Project],
    members: Mapping[str, Member],
    revision: Revision,
    limits: Limits,
) -> dict[Path, bytes]:
    """Return the new bytes of each RECORD that a repair changes, by path.

    `members` are the directory's files before the repair, by name. A new file is added to the
    project that `revision.new_owners` gives, and a new symlink to the project that owns its target.
    """
    written = {file.member.path: file.member for file in revision.files}
    links = {link.path: link for link in revision.links}
    changed = written | links
    removed = {members[name].path for name in revision.removed} - changed.keys()
    after = {member.path: member for member in members.values()} | changed
    # The row of a symlink describes its target, which is what a reader of the file gets.
    targets = _link_targets(after)
    new_contents = dict(written)
    for path, target in targets.items():
        if target in after and (path in links or target in written):
            new_contents[path] = after[target]
    owners, records = owners_among(projects), {}
    unowned = sorted(changed.keys() - owners.keys())
    for project in projects:
        new = [
            path
            for path in unowned
            if revision.new_owners.get(path) == project.name
            or owners.get(targets.get(path, "")) is project
        ]
        if new or not project.sizes.keys().isdisjoint((*new_contents, *removed)):
            record = project.info / "RECORD"
            old = read_metadata(record, limits)
            records[record] = _rewritten(project, old, new, new_contents, removed)
    return records


def _link_targets(members: Mapping[str, Member]) -> dict[str, str]:
    """Map the path of each symlink among a package's files to the path where its chain ends."""
    return {path: _follow(path, members) for path, member in members.items() if member.link}


def _follow(path: str, members: Mapping[str, Member]) -> str:
    for _ in range(_MOST_LINKS):
        if path not in members or not (link := members[path].link):
            break
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), link))
    return path


def _rewritten(
    project: Project,
    old: bytes,
    new: list[str],
    new_contents: Mapping[str, Member],
    removed: Container[str],
) -> bytes:
    """Return the RECORD `old` with rows added, updated and dropped.

    The paths in `new` get a row, those in `new_contents` get their new hash and size, and those in
    `removed` lose their row.
    """
    rows = [row for row in csv.reader(io.StringIO(old.decode("utf-8-sig"), newline="")) if row]
    rows += [[posixpath.relpath(path, project.site.as_posix()), "", ""] for path in new]
    kept: list[Sequence[str]] = []
    for row in rows:
        path = "" if "\0" in row[0] else project.path_of(row[0])
        # A listed symlink may lead to a changed file and yet not be a member, if it lies outside
        # the input or another run has just made it.
        if path not in new_contents and path not in removed and os.path.islink(path):
            path = _first_among(path, new_contents)
        if path in new_contents:
            file = new_contents[path]
            kept.append(record_row(row[0], file.sha256 or sha256_of(file.path), file.size))
        elif path not in removed:
            kept.append(row)
    return record_text(kept, "\r\n" if b"\r\n" in old else "\n").encode(errors="surrogateescape")


def _first_among(link: str, paths: Container[str]) -> str:
    """Follow the symlink `link` step by step, and return the first path that is in `paths`.

    Return `link` itself if none is.
    """
    path = link
    for _ in range(_MOST_LINKS):
        if path in paths or not os.path.islink(path):
            break
        folder, name = os.path.split(os.path.join(os.path.dirname(path), os.readlink(path)))
        path = posixpath.join(real_path(folder), name)
    return path if path in paths else link
