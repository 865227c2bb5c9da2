"""Update the records in conda-meta when installed files are repaired."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from wheelfix.archives.conda.environment import CondaMeta, Installed, path_entries, read_record
from wheelfix.archives.conda.info import Json, resolve_member
from wheelfix.archives.conda.lists import dump_json, revised_members
from wheelfix.model.package import Limits, Member, Revision

_RealName = Callable[[str], str | None]


def revised_records(
    environment: Path,
    root: Path,
    members: Mapping[str, Member],
    revision: Revision,
    limits: Limits,
) -> dict[Path, bytes]:
    """Return the new bytes of each conda-meta record that a repair changes, by path.

    `members` are the files before the repair, by their names relative to `root`. `root` is the
    repaired folder: `environment` or a folder in it, which may be a symlink to other storage.
    """
    stored = root.resolve()
    meta = CondaMeta(environment, limits, None if stored == root else root)
    lead = "".join(f"{part}/" for part in root.relative_to(environment).parts)
    after = {
        lead + name: replace(member, name=lead + name)
        for name, member in revised_members(members, revision).items()
    }
    owners = meta.environment.owners
    changed = {lead + link.name for link in revision.links}
    changed |= {lead + file.member.name for file in revision.files}
    removed = {lead + name for name in revision.removed} - changed
    after |= _symlinks_among(owners.keys() - after.keys() - removed, environment)
    new_contents = _changed_contents(after, changed)
    new_files = {
        name: file
        for name, file in new_contents.items()
        if name.removeprefix(lead) not in members and name not in owners
    }
    new_owners = {
        lead + Path(path).relative_to(stored).as_posix(): package
        for path, package in revision.new_owners.items()
    }
    adopted = _adopt(new_files, new_owners, owners)
    touched = new_contents.keys() | removed
    records = {}
    for owner, installed in meta.packages.items():
        new = adopted.get(owner, [])
        if not new and touched.isdisjoint(installed.files):
            continue
        # Read the record again, since its lists of files were not kept in memory.
        record = read_record(installed.location, limits)
        real_name = partial(_real_name, meta, installed)
        _relist(record, real_name, new, removed)
        _update_entries(record, real_name, after, new_contents)
        records[installed.location] = dump_json(record)
    return records


def _symlinks_among(names: set[str], environment: Path) -> dict[str, Member]:
    """Return a Member, by name, for each of `names` that is a symlink in the environment.

    A symlink outside the input, such as a -devel package's libfoo.so, may lead to a changed file.
    Its entry in conda-meta then needs the new hash too.
    """
    links = {}
    for name in names:
        path = os.path.join(environment, name)
        if os.path.islink(path):
            links[name] = Member(name, path, link=os.readlink(path))
    return links


def _changed_contents(after: Mapping[str, Member], changed: set[str]) -> dict[str, Member | None]:
    """Map each name in `changed`, and each symlink to a changed file, to the file with its bytes.

    `after` has the files and symlinks after the repair. A changed symlink that leads to no file in
    `after` maps to None.
    """
    new_contents: dict[str, Member | None] = {}
    for name, member in after.items():
        file = resolve_member(member, after)
        if name in changed or (file and file.name in changed):
            new_contents[name] = file
    return new_contents


def _adopt(
    new_files: Mapping[str, Member | None], new_owners: Mapping[str, str], owners: Mapping[str, str]
) -> dict[str, list[str]]:
    """Map each conda package's name to the new files that its conda-meta record is to gain.

    A file goes to the package that `new_owners` gives. Failing that, a symlink goes to the owner of
    its target, and any other file to none. `new_files` maps each new name to the file that holds
    its bytes, and `owners` maps each installed file to its package.
    """
    adopted: dict[str, list[str]] = {}
    for name, file in sorted(new_files.items()):
        if name in new_owners:
            adopted.setdefault(new_owners[name], []).append(name)
        elif file and file.name in owners:
            # A new link goes to the owner of its target, so that it is uninstalled with it.
            adopted.setdefault(owners[file.name], []).append(name)
    return adopted


def _real_name(meta: CondaMeta, installed: Installed, listed: str) -> str | None:
    return meta.real_name(installed.layout.installed_name(listed))


def _relist(record: Json, real_name: _RealName, new: list[str], removed: set[str]) -> None:
    """Add the new files to a conda-meta record's lists of files, and drop the removed files.

    `real_name` turns a name as the record lists it into the form that `removed` uses.
    """

    def stays(listed: str) -> bool:
        return real_name(listed) not in removed

    if record.get("files"):
        record["files"] = [*filter(stays, record["files"]), *new]
    if entries := path_entries(record):
        kept = [entry for entry in entries if stays(entry["_path"])]
        record["paths_data"]["paths"] = kept + [{"_path": name} for name in new]


def _update_entries(
    record: Json,
    real_name: _RealName,
    after: Mapping[str, Member],
    new_contents: Mapping[str, Member | None],
) -> None:
    for entry in path_entries(record):
        name = real_name(entry["_path"])
        if name is not None and name in new_contents:
            _update_entry(entry, after[name], new_contents[name])


def _update_entry(entry: Json, member: Member, file: Member | None) -> None:
    """Update the type, size and hashes in one file's entry of a conda-meta record.

    `member` is the file or symlink that the entry names. `file` is the regular file that holds its
    bytes, or None for a symlink whose target is not among the known files.
    """
    # A `sha256` that differs from `sha256_in_prefix` means that the installer wrote the prefix into
    # the file. So if the two were equal, both get the new hash.
    same = entry.get("sha256") and entry.get("sha256_in_prefix") in (None, entry["sha256"])
    entry["path_type"] = "softlink" if member.link else "hardlink"
    entry.pop("sha256_in_prefix", None)
    if file:
        entry["size_in_bytes"] = file.size
    if file and file.sha256:
        entry["sha256_in_prefix"] = file.sha256
        if same:
            entry["sha256"] = file.sha256
