"""Split an environment into the packages that conda and pip have installed in it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from wheelfix.archives.conda.contents import as_named_package, installed_contents
from wheelfix.archives.conda.environment import CondaMeta, path_entries, read_record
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
from wheelfix.model.package import BuildFacts, Contents, Environment, Limits, Member, Unread
from wheelfix.names import normalise_project

Owner = Project | str  # a pip project, or the name of a conda package


def _owner_name(owner: Owner) -> str:
    return owner if isinstance(owner, str) else owner.name


class Inventory:
    """An environment's conda packages and pip projects, and the input's files that each owns."""

    def __init__(
        self, boundary: Boundary, meta: CondaMeta | None, records: Iterable[Path], limits: Limits
    ) -> None:
        root, self._boundary = boundary.root, boundary
        self._root, self._meta, self._limits = root, meta, limits
        self.conda = meta.environment if meta else None
        conda_owners = self.conda.owners if self.conda else {}
        lead = f"{root.as_posix().rstrip('/')}/"
        # conda's Python packages have a RECORD too.
        pip_records = (
            path for path in records if path.as_posix().removeprefix(lead) not in conda_owners
        )
        self.projects = [Project(record, limits) for record in pip_records]
        self.owners: dict[str, Owner] = dict(conda_owners)  # by name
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

    def is_installer_link(self, name: str, target: str) -> bool:
        """Did an installer make the symlink `name` instead of copying `target`, as from a cache?

        For a pip project's file the answer is yes, since a wheel holds no symlinks, unless the
        project's RECORD lists `target` too, which shows that a repair made the link. For a conda
        package's file, `target` must be in that package's folder in the cache. A symlink that no
        package owns gives False.
        """
        owner = self.owners.get(name)
        if isinstance(owner, Project):
            return target not in owner.sizes  # a link to its own file was made by a repair
        if not self._meta or owner is None:
            return False
        extracted = self._meta.packages[owner].extracted
        return extracted is not None and Path(target).is_relative_to(self._real(extracted))

    def named(self, names: Iterable[str]) -> list[Owner]:
        """Return the packages with the names given to --package, or raise UsageError."""
        chosen: dict[Owner, None] = {}
        for name in names:
            found = [owner for owner in self.files if _owner_name(owner) == name]
            spelt = normalise_project(name)
            found = found or [o for o in self.files if normalise_project(_owner_name(o)) == spelt]
            if not found:
                raise self._not_installed(name)
            for owner in found:
                self._require_within_reach(owner)
            chosen.update(dict.fromkeys(found))
        return list(chosen)

    def _require_within_reach(self, owner: Owner) -> None:
        """Raise UsageError if a pip project is outside the input, behind an unfollowed symlink."""
        if isinstance(owner, str) or self._root.is_relative_to(owner.site):
            return
        if not self._boundary.name_of(slashed(owner.info)):
            raise UsageError(
                f"{owner.name} is installed behind a symlink that leads out of it",
                f"Name {owner.site} as the input.",
            )

    def _not_installed(self, name: str) -> UsageError:
        from difflib import get_close_matches

        near = get_close_matches(name, list(map(_owner_name, self.files)))
        return UsageError(
            f"no package named {name} is installed in it",
            f"Did you mean {' or '.join(near)}?" if near else "Install it, or leave out --package.",
        )

    def all_parts(self, whole: Contents) -> list[Contents]:
        """Split an environment's contents into one Contents for each package that has a binary.

        The last item holds the files that no package owns.
        """
        found = {self.owners.get(member.name) for member in whole.members.values() if member.binary}
        owners = sorted((owner for owner in self.files if owner in found), key=_owner_name)
        environment = self._environment(whole, ["", *map(_owner_name, owners)])
        by_name = {member.name: member for member in whole.members.values()}
        parts = [self._part(owner, by_name, environment) for owner in owners]
        unlisted = {p: m for p, m in whole.members.items() if m.name not in self.owners}
        return [*parts, replace(whole, members=unlisted, environment=environment)]

    def named_parts(
        self, whole: Contents, owners: Sequence[Owner], environ: Mapping[str, str]
    ) -> list[Contents]:
        """Pick from `whole` one Contents for each of `owners`, which --package named."""
        environment = self._environment(whole, map(_owner_name, owners))
        by_name = {member.name: member for member in whole.members.values()}
        parts = []
        for owner in owners:
            part = self._part(owner, by_name, environment)
            if self._meta and isinstance(owner, str):
                part = as_named_package(self._meta, part, self._limits, environ)
            parts.append(replace(part, unread=self._unread_of(owner, whole)))
        return parts

    def _unread_of(self, owner: Owner, whole: Contents) -> tuple[Unread, ...]:
        """Return the entries for the report on what was not read of one installed package.

        They are its unfollowed symlinks. If it has binaries in a symlinked folder that was not
        entered, one more entry names the first of them.
        """
        links = tuple(each for each in whole.unread if self.owners.get(each.name) == owner)
        if isinstance(owner, str):
            paths = self._files_outside(owner)
        else:
            name_of_path = self._boundary.name_of
            paths = [owner.site / n for n in owner.listed if not name_of_path(owner.path_of(n))]
        for path in paths:
            name = self._boundary.name_of(slashed(os.path.normpath(path)))
            if name and is_binary_file(str(path)):
                return (*links, Unread(name, "is in a linked folder", may_be_named=True))
        return links

    def _files_outside(self, package: str) -> list[Path]:
        """Return the files of a conda package that lie in folders symlinked out of the environment.

        Each path is spelt as conda-meta lists it, below the environment, with no symlink resolved.
        The record is read again, since `CondaMeta` leaves such files out of its lists.
        """
        assert self._meta
        record = read_record(self._meta.packages[package].location, self._limits)
        listed = record.get("files") or [entry["_path"] for entry in path_entries(record)]
        return [self._root / name for name in listed if self._meta.real_name(name) is None]

    def others(self, judged: Contents, workers: Workers) -> Iterator[Contents]:
        """Read and yield each package that --package did not name, but that Python may import.

        Those are pip's projects, and conda packages with files in a site-packages. `judged` is any
        of the named packages, and supplies the Environment. A package with no binary is left out,
        and so is one that cannot be read. Nothing is yielded if the whole environment is being
        judged.
        """
        environment = judged.environment
        assert environment
        for owner, names in self.files.items():
            is_importable = isinstance(owner, Project) or any("/site-packages/" in n for n in names)
            if (
                not is_importable
                or "" in environment.judged
                or _owner_name(owner) in environment.judged
            ):
                continue
            try:
                scan = DirectoryScan(self._boundary, names, self._limits, workers)
                if any(member.binary for member in scan.members.values()):
                    yield self._part(owner, scan.members, environment)
            except (DamagedBinaryError, DamagedPackageError, LimitError, StorageError):
                continue  # this package is not being judged, so its faults are not reported

    def _environment(self, whole: Contents, judged: Iterable[str]) -> Environment:
        """Build the Environment that the packages share, with file owners and requirements.

        `judged` names the packages that are being checked, with "" for the files that none owns.
        """
        read = {path: m for path, m in whole.members.items() if m.binary or m.link is not None}
        owners = {member.name: "" for member in read.values()}
        owners.update((name, _owner_name(owner)) for name, owner in self.owners.items())
        conda = self.conda or Environment(self._root, {}, {})
        depends = {**conda.depends, **{p.name: p.requirements for p in self.projects}}
        return replace(conda, owners=owners, depends=depends, read=read, judged=frozenset(judged))

    def _part(
        self, owner: Owner, by_name: Mapping[str, Member], environment: Environment
    ) -> Contents:
        """Return the contents of one installed package, picked from the files that were read."""
        members = [by_name[name] for name in self.files[owner] if name in by_name]
        if isinstance(owner, str):
            assert self._meta
            part = installed_contents(self._meta, owner, {m.path: m for m in members}, self._limits)
            return replace(part, environment=environment)
        if owner.site not in self._hosts:
            self._hosts[owner.site] = owner.host()
        part = owner.contents(self._root.as_posix(), members)
        return replace(part, environment=environment, host=self._hosts[owner.site])


def whole_environment(files: Contents, parts: Sequence[Contents]) -> Contents:
    """Return an environment's contents with the facts that --test needs to load its binaries.

    `files` has the environment's files, and `parts` are its packages, which supply the prefix
    placeholders, the Python executable and the site-packages paths.
    """
    placeholders = {name: to for part in parts for name, to in part.build.placeholders.items()}
    return replace(
        files,
        build=BuildFacts(placeholders),
        host=next((part.host for part in parts if part.host), None),
        import_paths=tuple(dict.fromkeys(p.site_packages for p in parts if p.site_packages)),
    )
