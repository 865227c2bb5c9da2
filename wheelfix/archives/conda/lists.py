"""Rewrite the files in info/ that describe a package, so that they match its repaired files."""

import json
import posixpath
from collections.abc import Mapping
from pathlib import Path

from wheelfix.archives.conda.info import (
    EMPTY_SHA256,
    FILES,
    HAS_PREFIX,
    INDEX,
    PATHS,
    RENDERED_RECIPE,
    Info,
    Json,
    Placeholder,
    entry_fault,
    is_info,
    lines,
    link_length,
    parse_has_prefix_line,
    resolve_member,
)
from wheelfix.host.source import CHUNK_BYTES
from wheelfix.model.package import Member, Revision


def revised_members(members: Mapping[str, Member], revision: Revision) -> dict[str, Member]:
    """Return a package's files and symlinks, by name, with a repair's changes applied."""
    revised = {name: member for name, member in members.items() if name not in revision.removed}
    revised.update((file.member.name, file.member) for file in revision.files)
    revised.update((link.name, link) for link in revision.links)
    return revised


def dump_json(value: Json) -> bytes:
    """Return JSON as bytes, indented as conda's tools write it."""
    return json.dumps(value, indent=2).encode()


def revised_lists(
    info: Info, members: Mapping[str, Member], directories: set[str], revision: Revision
) -> dict[str, bytes]:
    """Return the new bytes of each file in info/ that a repair changes, by name.

    `members` are the package's files before the repair, by name. `directories` names the folders
    that it has, whose entries stay in the lists although they are no files.
    """
    after = revised_members(members, revision)
    placeholders = _revised_placeholders(info, members, after, revision)
    changed = {}
    if revision.requirements not in (None, info.depends):
        changed[INDEX] = dump_json(info.index | {"depends": revision.requirements})
    if info.paths is not None:
        entries = _PathEntries(info, members, after, placeholders).entries(directories)
        if entries != info.paths["paths"]:
            changed[PATHS] = dump_json(info.paths | {"paths": entries})
    if FILES in info.files:
        changed[FILES] = _revised_files(info.files[FILES], after, directories)
    if HAS_PREFIX in info.files:
        changed[HAS_PREFIX] = _revised_has_prefix(info.files[HAS_PREFIX], placeholders)
    return {name: data for name, data in changed.items() if data != info.files[name]}


def _revised_files(data: bytes, members: Mapping[str, Member], directories: set[str]) -> bytes:
    """Return info/files updated to list the package's files, `members`. `data` is the old list.

    A line that names one of `directories` stays too. The lines that stay keep their spelling, and
    `data` itself is returned if none changes.
    """
    old = {posixpath.normpath(line): line for line in lines(data)}
    kept = [name for name in old if name in members or name in directories]
    names = _with_new_names([*old], kept, members)
    return data if names == [*old] else _join([old.get(name, name) for name in names])


def _revised_has_prefix(data: bytes, placeholders: Mapping[str, Placeholder]) -> bytes:
    """Return info/has_prefix updated to list `placeholders`, or the old `data` if it does."""
    old = {parse_has_prefix_line(line)[0]: line for line in lines(data)}
    new = [old.get(name) or _has_prefix_line(name, p) for name, p in placeholders.items()]
    return data if set(new) == set(old.values()) else _join(new)


def _join(rows: list[str]) -> bytes:
    return "".join(f"{row}\n" for row in rows).encode("utf-8", "surrogateescape")


def _has_prefix_line(name: str, placeholder: Placeholder) -> str:
    fields = (placeholder.text, placeholder.mode, name)
    return " ".join(f'"{field}"' if " " in field else field for field in fields)


def _with_new_names(old: list[str], kept: list[str], members: Mapping[str, Member]) -> list[str]:
    """Return the names for an updated file list: `kept`, then the other files outside info/.

    If the `old` list was sorted, the whole result is sorted too.
    """
    names = kept + sorted(name for name in members.keys() - set(kept) if not is_info(name))
    return sorted(names) if old == sorted(old) else names


def _revised_placeholders(
    info: Info, before: Mapping[str, Member], after: Mapping[str, Member], revision: Revision
) -> dict[str, Placeholder]:
    """Return the prefix placeholder of each file that holds one after the repair, by name."""
    linked = {link.name for link in revision.links}
    found = {n: p for n, p in info.placeholders.items() if n in after and n not in linked}
    # Longest first, as one placeholder may be the start of another.
    known = sorted({p.text for p in info.placeholders.values()}, key=lambda p: (-len(p), p))
    for file in sorted(revision.files, key=lambda file: file.member.name):
        name = file.member.name
        if name in found:
            if not _contains(file.location, found[name].text):
                del found[name]
        elif name not in before or before[name].link:
            # A new file may be a copy of one with a placeholder, and then needs the same entry.
            placeholder = _first_placeholder_in(file.location, known)
            if placeholder:
                found[name] = placeholder
    return found


def _first_placeholder_in(path: Path, texts: list[str]) -> Placeholder | None:
    for text in texts:
        if text and _contains(path, text):
            return Placeholder(text, "binary" if _contains(path, "\0") else "text")
    return None


def _contains(path: Path, text: str) -> bool:
    wanted, window = text.encode("utf-8", "replace"), b""
    with open(path, "rb") as file:
        while block := file.read(CHUNK_BYTES):
            window = window[-len(wanted) :] + block
            if wanted in window:
                return True
    return False


class _PathEntries:
    """Builds the entries of paths.json for the repaired package."""

    def __init__(
        self,
        info: Info,
        before: Mapping[str, Member],
        after: Mapping[str, Member],
        placeholders: Mapping[str, Placeholder],
    ) -> None:
        self._old, self._before, self._after = info.entries, before, after
        self._placeholders = placeholders
        self._sizes_are_lengths = RENDERED_RECIPE in info.files or any(
            member.link and self._old.get(name, {}).get("size_in_bytes") == link_length(member.link)
            for name, member in before.items()
        )

    def entries(self, directories: set[str]) -> list[Json]:
        kept = []
        for name, entry in self._old.items():
            is_directory = name in directories or entry.get("path_type") == "directory"
            if name in self._after or is_directory:
                kept.append(name)
        return [self._entry(name) for name in _with_new_names([*self._old], kept, self._after)]

    def _entry(self, name: str) -> Json:
        entry = dict(self._old.get(name, {"_path": name}))
        member = self._after.get(name)
        if member is None:
            return entry
        is_new_or_changed = name not in self._old or self._differs(name)
        if is_new_or_changed or entry_fault(entry, member, self._after):
            entry.update(self._measure(member))
        self._revise_placeholder(entry, name)
        self._revise_inode_paths(entry, member)
        return entry

    def _revise_placeholder(self, entry: Json, name: str) -> None:
        if placeholder := self._placeholders.get(name):
            if not entry.get("prefix_placeholder"):
                entry.update(file_mode=placeholder.mode, prefix_placeholder=placeholder.text)
        elif entry.get("prefix_placeholder"):
            del entry["prefix_placeholder"]
            entry.pop("file_mode", None)

    def _revise_inode_paths(self, entry: Json, member: Member) -> None:
        """Remove from an entry's `inode_paths` the hard links whose bytes now differ.

        That key lists the names that are one file. It is dropped if this leaves fewer than two.
        """
        if isinstance(paths := entry.get("inode_paths"), list):
            same = [path for path in paths if self._is_same_file(member, str(path))]
            entry["inode_paths"] = same
            if same != paths and len(same) < 2:
                del entry["inode_paths"]

    def _is_same_file(self, member: Member, name: str) -> bool:
        other = self._after.get(name)
        if other is None or other.link or member.link:
            return False
        return other.sha256 == member.sha256

    def _differs(self, name: str) -> bool:
        """Does the repair change the file at this name, its symlink or that symlink's target?"""

        def state(members: Mapping[str, Member]) -> tuple[str | None, str | None] | None:
            if (member := members.get(name)) is None:
                return None
            file = resolve_member(member, members)
            return member.link, file.sha256 if file else None

        return state(self._before) != state(self._after)

    def _measure(self, member: Member) -> Json:
        """Return the `path_type`, `size_in_bytes` and `sha256` for a file's entry in paths.json."""
        file = resolve_member(member, self._after)
        sha256, size = (file.sha256, file.size) if file else (EMPTY_SHA256, 0)
        if member.link and self._sizes_are_lengths:
            size = link_length(member.link)
        if file and not sha256:  # a directory on disk does not hash all of its files
            sha256 = self._old.get(file.name, {}).get("sha256", "")
        fields = {"path_type": "softlink" if member.link else "hardlink", "size_in_bytes": size}
        return fields | {"sha256": sha256} if sha256 else fields
