"""Keep the records in conda-meta true when installed files are repaired."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from wheelfix.archives.conda.environment import CondaMeta, path_entries, read_metadata
from wheelfix.archives.conda.info import Json, link_target, parse_object
from wheelfix.archives.conda.lists import dump_json, revised_members
from wheelfix.model.package import Limits, Member, Revision


def revised_records(
    environment: Path,
    root: Path,
    package: str | None,
    members: Mapping[str, Member],
    revision: Revision,
    limits: Limits,
) -> dict[Path, bytes]:
    """The new bytes of each record that has to change. Members are named from `root`."""
    installation = CondaMeta(environment, limits)
    lead = "".join(f"{part}/" for part in root.relative_to(environment).parts)
    after = {
        lead + name: replace(member, name=lead + name)
        for name, member in revised_members(members, revision).items()
    }
    owners = installation.environment.owners
    changed = {lead + m.name for m in (*revision.links, *(file.member for file in revision.files))}
    removed = {lead + name for name in revision.removed} - changed
    # Symlinks that were not examined, such as a -devel package's, may lead to a changed file.
    for name in owners.keys() - after.keys() - removed:
        if os.path.islink(path := os.path.join(environment, name)):
            after[name] = Member(name, path, link=os.readlink(path))
    # What each changed name now holds. A symlink's entry describes its target.
    holds: dict[str, Member | None] = {}
    for name, member in after.items():
        file = link_target(member, after) if member.link else member
        if name in changed or (file and file.name in changed):
            holds[name] = file
    # A new link goes to the owner of its target, so that it is uninstalled with it.
    adopted = {
        name: package or (owners.get(file.name) if file else None)
        for name, file in sorted(holds.items())
        if name.removeprefix(lead) not in members and name not in owners
    }
    records = {}
    touched = holds.keys() | removed
    for owner, installed in installation.packages.items():
        new = [name for name, adopter in adopted.items() if adopter == owner]
        depends = revision.requirements if owner == package else None
        if not new and touched.isdisjoint(installed.files) and depends in (None, installed.depends):
            continue
        # Read again, so that what was left out of memory is kept.
        record = parse_object(str(installed.location), read_metadata(installed.location, limits))
        _relist(record, installation, new, removed)
        for entry in path_entries(record):
            if (real := installation.real_name(entry["_path"])) in holds:
                _measure(entry, after[real], holds[real])
        if depends is not None:
            record["depends"] = depends
        records[installed.location] = dump_json(record)
    return records


def _relist(record: Json, installation: CondaMeta, new: list[str], removed: set[str]) -> None:
    def stays(listed: str) -> bool:
        return installation.real_name(listed) not in removed

    if record.get("files"):
        record["files"] = [*filter(stays, record["files"]), *new]
    if entries := path_entries(record):
        kept = [entry for entry in entries if stays(entry["_path"])]
        record["paths_data"]["paths"] = kept + [{"_path": name} for name in new]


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
