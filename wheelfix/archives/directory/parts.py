"""An environment as the packages that conda and pip have installed in it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from wheelfix.archives.conda.environment import CondaMeta, path_entries, read_metadata
from wheelfix.archives.conda.info import parse_object
from wheelfix.archives.conda.installed import as_packaged, as_used
from wheelfix.archives.conda.recipe import AllowLists
from wheelfix.archives.directory.boundary import Boundary
from wheelfix.archives.directory.projects import Project, owners_among
from wheelfix.archives.directory.scan import DirectoryScan
from wheelfix.archives.probing import is_binary_file
from wheelfix.errors import (
    DamagedBinaryError,
    DamagedPackageError,
    LimitError,
    StorageError,
    UsageError,
)
from wheelfix.host.paths import slashed
from wheelfix.host.workers import Workers
from wheelfix.model.package import Contents, Environment, Limits, Member, Unread
from wheelfix.names import normalise_project

Owner = Project | str  # one of pip's, or the name of one of conda's


def name_of(owner: Owner) -> str:
    return owner if isinstance(owner, str) else owner.name


class Inventory:
    """Who owns each file below a directory."""

    def __init__(
        self, boundary: Boundary, meta: CondaMeta | None, records: Iterable[Path], limits: Limits
    ) -> None:
        root, self._boundary = boundary.root, boundary
        self._root, self._meta, self._limits = root, meta, limits
        self.conda = meta.environment if meta else None
        condas = self.conda.owners if self.conda else {}
        lead = f"{root.as_posix().rstrip('/')}/"
        # conda's Python packages have a RECORD too.
        of_pip = (path for path in records if path.as_posix().removeprefix(lead) not in condas)
        self.projects = [Project(record, limits) for record in of_pip]
        self.owners: dict[str, Owner] = dict(condas)  # by name
        for path, project in owners_among(self.projects).items():
            if name := boundary.name_of(path):
                self.owners[name] = project
        self.files: dict[Owner, list[str]] = {
            owner: [] for owner in (*(meta.packages if meta else ()), *self.projects)
        }
        for name, owner in self.owners.items():
            self.files[owner].append(name)
        self._hosts: dict[Path, Member | None] = {}  # by site-packages
        self._real = cache(os.path.realpath)

    def is_installers_link(self, name: str, target: str) -> bool:
        """Was a symlink that leads out made in place of a copy? A wheel brings none."""
        owner = self.owners.get(name)
        if isinstance(owner, Project):
            return target not in owner.sizes  # or else a repair made it
        if not self._meta or owner is None:
            return False
        extracted = self._meta.packages[owner].extracted
        return extracted is not None and Path(target).is_relative_to(self._real(extracted))

    def named(self, names: Iterable[str]) -> list[Owner]:
        """For --package."""
        chosen: dict[Owner, None] = {}
        for name in names:
            found = [owner for owner in self.files if name_of(owner) == name]
            spelt = normalise_project(name)
            found = found or [o for o in self.files if normalise_project(name_of(o)) == spelt]
            if not found:
                raise self._not_installed(name)
            for owner in found:
                self._require_within_reach(owner)
            chosen.update(dict.fromkeys(found))
        return list(chosen)

    def _require_within_reach(self, owner: Owner) -> None:
        if isinstance(owner, str) or self._root.is_relative_to(owner.site):
            return
        if not self._boundary.name_of(slashed(owner.info)):
            raise UsageError(
                f"{owner.name} is installed behind a symlink that leads out of it",
                f"Name {owner.site} as the input.",
            )

    def _not_installed(self, name: str) -> UsageError:
        from difflib import get_close_matches

        near = get_close_matches(name, list(map(name_of, self.files)))
        return UsageError(
            f"no package named {name} is installed in it",
            f"Did you mean {' or '.join(near)}?" if near else "Install it, or leave out --package.",
        )

    def all_parts(self, whole: Contents) -> list[Contents]:
        """One for each package that has a binary, and one for the files that no package lists."""
        found = {self.owners.get(member.name) for member in whole.members.values() if member.binary}
        owners = sorted((owner for owner in self.files if owner in found), key=name_of)
        environment = self._environment(whole, ["", *map(name_of, owners)])
        by_name = {member.name: member for member in whole.members.values()}
        parts = [self._part(owner, by_name, environment) for owner in owners]
        unlisted = {p: m for p, m in whole.members.items() if m.name not in self.owners}
        return [*parts, replace(whole, members=unlisted, environment=environment)]

    def named_parts(
        self,
        whole: Contents,
        owners: Sequence[Owner],
        recipe_at_hand: Callable[[str, str], AllowLists],
    ) -> list[Contents]:
        environment = self._environment(whole, map(name_of, owners))
        by_name = {member.name: member for member in whole.members.values()}
        parts = []
        for owner in owners:
            part = self._part(owner, by_name, environment)
            if self._meta and isinstance(owner, str):
                part = as_packaged(self._meta, part, self._limits, recipe_at_hand)
            parts.append(replace(part, unread=self._unread_of(owner, whole)))
        return parts

    def _unread_of(self, owner: Owner, whole: Contents) -> tuple[Unread, ...]:
        """Its symlinks that were not followed, and its files in a linked folder that was not."""
        links = tuple(each for each in whole.unread if self.owners.get(each.name) == owner)
        if isinstance(owner, str):
            paths = self._listed_elsewhere(owner)
        else:
            name_of_path = self._boundary.name_of
            paths = [owner.site / n for n in owner.listed if not name_of_path(owner.path_of(n))]
        for path in paths:
            name = self._boundary.name_of(slashed(os.path.normpath(path)))
            if name and is_binary_file(str(path)):
                return (*links, Unread(name, "is in a linked folder", may_be_named=True))
        return links

    def _listed_elsewhere(self, package: str) -> list[Path]:
        assert self._meta
        location = self._meta.packages[package].location
        record = parse_object(str(location), read_metadata(location, self._limits))
        listed = record.get("files") or [entry["_path"] for entry in path_entries(record)]
        return [self._root / name for name in listed if self._meta.real_name(name) is None]

    def others(self, judged: Contents, workers: Workers) -> Iterator[Contents]:
        """Those that are not judged, and have a binary that Python may import."""
        environment = judged.environment
        assert environment
        for owner, names in self.files.items():
            is_pythons = isinstance(owner, Project) or any("/site-packages/" in n for n in names)
            if not is_pythons or "" in environment.judged or name_of(owner) in environment.judged:
                continue
            try:
                scan = DirectoryScan(self._boundary, names, self._limits, workers)
                if any(member.binary for member in scan.members.values()):
                    yield self._part(owner, scan.members, environment)
            except (DamagedBinaryError, DamagedPackageError, LimitError, StorageError):
                continue  # nobody asked for this package

    def _environment(self, whole: Contents, judged: Iterable[str]) -> Environment:
        read = {path: m for path, m in whole.members.items() if m.binary or m.link is not None}
        owners = {member.name: "" for member in read.values()}
        owners.update((name, name_of(owner)) for name, owner in self.owners.items())
        conda = self.conda or Environment(self._root, {}, {})
        depends = {**conda.depends, **{p.name: p.requirements for p in self.projects}}
        return replace(conda, owners=owners, depends=depends, read=read, judged=frozenset(judged))

    def _part(
        self, owner: Owner, by_name: Mapping[str, Member], environment: Environment
    ) -> Contents:
        members = [by_name[name] for name in self.files[owner] if name in by_name]
        if isinstance(owner, str):
            assert self._meta
            part = as_used(self._meta, owner, {m.path: m for m in members}, self._limits)
            return replace(part, environment=environment)
        if owner.site not in self._hosts:
            self._hosts[owner.site] = owner.host()
        part = owner.contents(self._root.as_posix(), members)
        return replace(part, environment=environment, host=self._hosts[owner.site])
