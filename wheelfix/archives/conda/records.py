"""Keep the records in conda-meta true when installed files are repaired."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from wheelfix.archives.conda.environment import CondaMeta, Installed, path_entries, read_metadata
from wheelfix.archives.conda.info import Json, link_target, parse_object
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
    """The new bytes of each record that has to change. Members are named from `root`.

    That is a folder of the environment, which a symlink may take elsewhere.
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
    holds = _changed_contents(after, changed)
    new_files = {
        name: file
        for name, file in holds.items()
        if name.removeprefix(lead) not in members and name not in owners
    }
    adopters = {
        lead + Path(path).relative_to(stored).as_posix(): package
        for path, package in revision.adopters.items()
    }
    adopted = _adopt(new_files, adopters, owners)
    touched = holds.keys() | removed
    records = {}
    for owner, installed in meta.packages.items():
        new = adopted.get(owner, [])
        if not new and touched.isdisjoint(installed.files):
            continue
        # Read again, so that what was left out of memory is kept.
        record = parse_object(str(installed.location), read_metadata(installed.location, limits))
        real_name = partial(_real_name, meta, installed)
        _relist(record, real_name, new, removed)
        _remeasure(record, real_name, after, holds)
        records[installed.location] = dump_json(record)
    return records


def _symlinks_among(names: set[str], environment: Path) -> dict[str, Member]:
    """Those that were not examined, such as a -devel package's, may lead to a changed file."""
    links = {}
    for name in names:
        path = os.path.join(environment, name)
        if os.path.islink(path):
            links[name] = Member(name, path, link=os.readlink(path))
    return links


def _changed_contents(after: Mapping[str, Member], changed: set[str]) -> dict[str, Member | None]:
    """What each changed name now holds. A symlink's entry describes its target."""
    holds: dict[str, Member | None] = {}
    for name, member in after.items():
        file = link_target(member, after) if member.link else member
        leads_to_change = file is not None and file.name in changed
        if name in changed or leads_to_change:
            holds[name] = file
    return holds


def _adopt(
    new_files: Mapping[str, Member | None], adopters: Mapping[str, str], owners: Mapping[str, str]
) -> dict[str, list[str]]:
    """The new names that each package's record is to list."""
    adopted: dict[str, list[str]] = {}
    for name, file in sorted(new_files.items()):
        if name in adopters:
            adopted.setdefault(adopters[name], []).append(name)
        elif file and file.name in owners:
            # A new link goes to the owner of its target, so that it is uninstalled with it.
            adopted.setdefault(owners[file.name], []).append(name)
    return adopted


def _real_name(meta: CondaMeta, installed: Installed, listed: str) -> str | None:
    return meta.real_name(installed.layout.installed_name(listed))


def _relist(record: Json, real_name: _RealName, new: list[str], removed: set[str]) -> None:
    def stays(listed: str) -> bool:
        return real_name(listed) not in removed

    if record.get("files"):
        record["files"] = [*filter(stays, record["files"]), *new]
    if entries := path_entries(record):
        kept = [entry for entry in entries if stays(entry["_path"])]
        record["paths_data"]["paths"] = kept + [{"_path": name} for name in new]


def _remeasure(
    record: Json,
    real_name: _RealName,
    after: Mapping[str, Member],
    holds: Mapping[str, Member | None],
) -> None:
    for entry in path_entries(record):
        name = real_name(entry["_path"])
        if name is not None and name in holds:
            _measure(entry, after[name], holds[name])


def _measure(entry: Json, member: Member, file: Member | None) -> None:
    # Two hashes that differ mark a file that holds the prefix, so equal ones must stay equal.
    same = entry.get("sha256") and entry.get("sha256_in_prefix") in (None, entry["sha256"])
    entry["path_type"] = "softlink" if member.link else "hardlink"
    entry.pop("sha256_in_prefix", None)
    if file:
        entry["size_in_bytes"] = file.size
    if file and file.sha256:
        entry["sha256_in_prefix"] = file.sha256
        if same:
            entry["sha256"] = file.sha256
