"""Read a conda package's info/ folder, and check its lists against the package's files."""

import json
import posixpath
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from wheelfix.errors import DamagedPackageError
from wheelfix.model.package import Member

INDEX, PATHS = "info/index.json", "info/paths.json"
FILES, HAS_PREFIX = "info/files", "info/has_prefix"
LISTS = (INDEX, PATHS, FILES, HAS_PREFIX)
RENDERED_RECIPE, RENDERED_META = "info/recipe/rendered_recipe.yaml", "info/recipe/meta.yaml"
LINK = "info/link.json"
INFO_FILES = (*LISTS, LINK, RENDERED_RECIPE, RENDERED_META)

Json = dict[str, Any]

EMPTY_SHA256 = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
_DEFAULT_PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"
_HAS_PREFIX_LINE = r"""("[^"]*"|'[^']*'|\S+)\s+(text|binary)\s+(.+)"""
_MOST_LINKS = 40
_ENTRY_TYPES = {"sha256": str, "size_in_bytes": int, "prefix_placeholder": str, "path_type": str}


class Placeholder(NamedTuple):
    """The build prefix in a file, which the installer replaces with the real prefix."""

    text: str
    mode: str  # text or binary


def is_info(name: str) -> bool:
    """Is a conda package's file `name` under info/, the metadata folder that is not installed?"""
    return name.startswith("info/")


def parse_object(name: str, data: bytes, remedy: str = "") -> Json:
    """Parse the JSON object in the file called `name`, or raise DamagedPackageError."""
    try:
        parsed = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DamagedPackageError(f"{name} is not valid JSON ({error})", remedy) from None
    if not isinstance(parsed, dict):
        raise DamagedPackageError(f"{name} does not hold a JSON object", remedy)
    return parsed


def string_list(name: str, record: Json, key: str, remedy: str = "") -> tuple[str, ...]:
    """Return `record[key]` as a tuple of strings, or () if it is absent.

    For any other type, raise DamagedPackageError with the file's `name` and the `remedy`.
    """
    value = record.get(key) or []
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise DamagedPackageError(f'"{key}" in {name} is not a list of strings', remedy)
    return tuple(value)


def lines(data: bytes) -> list[str]:
    """Return the lines of a text file, stripped and without the blank ones."""
    text = data.decode("utf-8", "surrogateescape")
    return [line.strip() for line in text.split("\n") if line.strip()]


def parse_has_prefix_line(line: str) -> tuple[str, Placeholder]:
    """Return the file name and the placeholder on one line of info/has_prefix."""
    if match := re.fullmatch(_HAS_PREFIX_LINE, line):
        name, placeholder = match[3], Placeholder(match[1].strip("\"'"), match[2])
    else:
        name, placeholder = line, Placeholder(_DEFAULT_PLACEHOLDER, "text")
    return posixpath.normpath(name.strip("\"'")), placeholder


def subdirs(record: Json) -> tuple[str, ...]:
    """Return the subdir of an index.json or a conda-meta record, as in ("linux-64",), or ().

    The oldest packages give only a platform and an architecture, from which it is built.
    """
    if subdir := record.get("subdir"):
        return (str(subdir),)
    platform, arch = record.get("platform"), str(record.get("arch"))
    if not platform:
        return ()
    cpu = {"x86_64": "64", "x86": "32"}.get(arch, arch)
    return (f"{platform}-{cpu}",)


def resolve_member(start: Member, members: Mapping[str, Member]) -> Member | None:
    """Return the regular file that a symlink in a package leads to, or None if there is none.

    `members` are the package's files, by name. None is for a link that dangles, loops, is absolute,
    or leads to a folder or out of the package. If `start` is no symlink, it is returned as it is.
    """
    if not start.link:
        return start
    reached: list[str] = []
    ahead, links = start.name.split("/")[::-1], 0
    while ahead:
        part = ahead.pop()
        if part == "..":
            if not reached:
                return None
            reached.pop()
        elif part not in ("", "."):
            member = members.get("/".join([*reached, part]))
            if member is None or member.link is None:
                reached.append(part)
                continue
            links += 1
            if member.link.startswith("/") or links > _MOST_LINKS:
                return None
            ahead += member.link.split("/")[::-1]
    return members.get("/".join(reached))


def link_length(target: str) -> int:
    """Return the length in UTF-8 bytes of `target`, the path that a symlink stores."""
    return len(target.encode("utf-8", "surrogateescape"))


class Info:
    """The parsed metadata in a conda package's info/: its index, file list and placeholders."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        if INDEX not in files:
            raise DamagedPackageError(f"it has no {INDEX}, so it is not a conda package")
        self.files = files
        self.index = parse_object(INDEX, files[INDEX])
        if not isinstance(self.index.get("name"), str):
            raise DamagedPackageError(f"{INDEX} gives the package no name")
        self.name: str = self.index["name"]
        self.version = str(self.index.get("version", ""))
        self.depends = string_list(INDEX, self.index, "depends")
        self.paths = parse_object(PATHS, files[PATHS]) if PATHS in files else None
        self.entries = self._entries()
        self.placeholders = self._placeholders()

    def _entries(self) -> dict[str, Json]:
        """Map the name of each file that the package lists to its entry in info/paths.json.

        Without a paths.json, the names come from info/files, and each entry is {}.
        """
        if self.paths is None:
            return {posixpath.normpath(name): {} for name in lines(self.files.get(FILES, b""))}
        entries = self.paths.get("paths")
        if not isinstance(entries, list) or not all(map(_is_entry, entries)):
            raise DamagedPackageError(f"{PATHS} does not hold a valid list of paths")
        return {posixpath.normpath(entry["_path"]): entry for entry in entries}

    def _placeholders(self) -> dict[str, Placeholder]:
        if self.paths is None:
            return dict(map(parse_has_prefix_line, lines(self.files.get(HAS_PREFIX, b""))))
        return {
            name: Placeholder(entry["prefix_placeholder"], str(entry.get("file_mode", "text")))
            for name, entry in self.entries.items()
            if entry.get("prefix_placeholder")
        }

    def stale(self, members: Mapping[str, Member], directories: set[str]) -> dict[str, str]:
        """Map each file that the package's file list gets wrong to a phrase that says how.

        The file may be unlisted, missing, or of another type, hash or size. A phrase reads on from
        the name, as in "is in info/paths.json, but not in the package". `members` and `directories`
        are what the archive really holds, by name.
        """
        listing = FILES if self.paths is None else PATHS
        if listing not in self.files:
            return {}
        stale = {
            name: f"is not in {listing}, so it would not be installed"
            for name in members
            if name not in self.entries and not is_info(name)
        }
        for name, entry in self.entries.items():
            if name in members:
                if fault := entry_fault(entry, members[name], members):
                    stale[name] = f"does not match its {fault} in {PATHS}"
            elif name not in directories and entry.get("path_type") != "directory":
                stale[name] = f"is in {listing}, but not in the package"
        return stale


def _is_entry(entry: object) -> bool:
    return (
        isinstance(entry, dict)
        and isinstance(entry.get("_path"), str)
        and all(isinstance(entry.get(key), kind | None) for key, kind in _ENTRY_TYPES.items())
    )


def entry_fault(entry: Json, member: Member, members: Mapping[str, Member]) -> str | None:
    """Return what a paths.json entry has wrong about `member`: "type", "hash", "size" or None.

    A symlink's entry describes its target, which is looked up by name in `members`. A field that
    the entry omits, or that cannot be checked, is no fault.
    """
    kind = "softlink" if member.link else "hardlink"
    if entry.get("path_type") not in (None, kind):
        return "type"
    file = resolve_member(member, members)
    if file is None or not file.sha256:
        return None
    hashes, sizes = {None, file.sha256}, {None, file.size}
    if member.link:
        # For a symlink, rattler-build records the length of the link's text as its size. A builder
        # that did not follow the link records the size and hash of an empty file.
        hashes.add(EMPTY_SHA256)
        sizes.update((link_length(member.link), 0))
    if entry.get("sha256") not in hashes:
        return "hash"
    return None if entry.get("size_in_bytes") in sizes else "size"
