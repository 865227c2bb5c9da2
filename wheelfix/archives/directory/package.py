"""A directory or one binary, which is repaired where it is."""

import os
import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from wheelfix.archives.base import Commit, Unpacked
from wheelfix.archives.conda.contents import as_being_built, build_prefix, packaged_contents
from wheelfix.archives.conda.environment import CondaMeta, read_info_files
from wheelfix.archives.conda.info import INDEX, INFO_FILES, Info, is_info
from wheelfix.archives.directory import markers
from wheelfix.archives.directory.boundary import Boundary, Purpose
from wheelfix.archives.directory.parts import Inventory, whole_environment
from wheelfix.archives.directory.projects import Project, records_among, records_around, records_in
from wheelfix.archives.directory.scan import DirectoryScan
from wheelfix.archives.inputs import inputs_in
from wheelfix.archives.probing import ARCHIVE_SUFFIXES
from wheelfix.archives.traits import BINARY, DIRECTORY, in_conda
from wheelfix.errors import DamagedPackageError, UsageError, if_readable
from wheelfix.host.workers import Workers
from wheelfix.model.package import Contents, Environment, Limits, Revision, Traits
from wheelfix.names import listing

if TYPE_CHECKING:
    from wheelfix.archives.directory.protection import Protection

_UNPACKED_PACKAGE = in_conda(DIRECTORY, is_whole_package=True)


class Directory(Unpacked):
    """An input on disk: an environment, a build's prefix, an unpacked package or loose files."""

    def __init__(
        self,
        path: Path,
        limits: Limits,
        workers: Workers,
        prefix: Path | None,
        packages: Sequence[str],
        environ: Mapping[str, str],
        protection: "Protection | None" = None,
    ) -> None:
        """Read the directory or binary at `path`. `protection` is given only for a repair.

        `prefix` and `packages` are the values of --prefix and --package.
        """
        self.path, self.workers = path, workers
        self._limits, self._environ, self._protection = limits, environ, protection
        self._inventory: Inventory | None = None  # set if it is an environment
        self._info: Info | None = None  # set if it is an extracted conda package
        self._is_package_folder = False  # it holds archives that are inputs of their own
        self._info_statuses: dict[str, os.stat_result] = {}
        real = _resolve_input(path)
        self._root = real if real.is_dir() else real.parent
        self._build_subfolder = ""  # set if only this part of a build's prefix is the input
        building = build_prefix(environ)
        if building and not packages and _is_part_of_build(real, building):
            part = real.resolve() if building in real.resolve().parents else real
            self._build_subfolder = part.relative_to(building).as_posix()
            self._root = real = building
        self._is_build = building == self._root
        self._aliases: list[Path] = []
        if protection:
            from wheelfix.archives.directory.aliases import aliases_of

            self._aliases = aliases_of(self._root, path, environ)
        # If the root was moved out of an environment and linked back, this is its path through that
        # link. Otherwise it is the root itself.
        roots = (self._root, *self._aliases)
        self._installed_root = next(filter(markers.environment_around, roots), self._root)
        purpose = Purpose.REPAIR if protection else Purpose.CHECK
        self._boundary = Boundary(self._root, purpose, "" if real.is_dir() else real.name)
        if protection and not self._is_build:
            protection.require_unprotected(real)
            protection.require_not_frozen(self._installed_root)
        self.contents = self._read_by_kind(real, prefix, packages)
        if protection and not self._is_for_an_archive:
            self._require_repairable(protection, real)

    @property
    def _is_for_an_archive(self) -> bool:
        """Is the input a conda build's prefix or an extracted conda package?"""
        return self._is_build or self._info is not None

    def _require_repairable(self, protection: "Protection", real: Path) -> None:
        """Raise UsageError if what was read shows that the input must not be repaired in place.

        A binary of an externally managed Python is refused, and so is an input `real` that is a
        user's symlink to a file in another folder. A folder that is neither an environment nor a
        wheelhouse is refused in two more cases: if it holds a frozen environment, or if it has no
        binary or installed project of its own but may have binaries where a repair does not go,
        such as in a nested environment.
        """
        members = self._scan.members.values()
        binaries = [Path(member.path) for member in members if member.binary]
        protection.require_not_managed(binaries)
        if real.is_symlink() and not self._is_installer_link(real):
            raise UsageError(
                f"it is a symlink to {os.path.realpath(real)}, which is in another folder",
                "Name that file, if it is the one to change.",
            )
        if markers.is_environment(self._root) or self._is_package_folder:
            return
        for folder in self._boundary.nested_folders():
            protection.require_not_frozen(folder)
        others = [each.name for each in self.contents.unread if each.may_be_named]
        if others and not binaries and not self._inventory:
            raise UsageError(
                f"it has no binary of its own, and --in-place does not enter {listing(others, 3)}",
                "Name each environment or folder that is to be changed.",
            )

    def _is_installer_link(self, link: Path) -> bool:
        """Did an installer make this symlink instead of copying a file, so a repair may replace it?

        It did if the symlink leads into a package cache, or if a RECORD lists the symlink but not
        its target.
        """
        real = link.resolve()
        if markers.package_cache_around(real):
            return True
        listing_it = (p for p in self._projects() if link.as_posix() in p.sizes)
        return any(real.as_posix() not in project.sizes for project in listing_it)

    def _read_by_kind(self, real: Path, prefix: Path | None, packages: Sequence[str]) -> Contents:
        if markers.is_conda_environment(real):
            return self._read_conda_environment(CondaMeta(real, self._limits), packages)
        meta = CondaMeta(prefix, self._limits) if prefix else None
        environment = meta.environment if meta else None
        if not real.is_dir():
            contents = self._read_binary(real.name, environment)
        elif self._is_build:
            contents = self._read_build(environment or Environment(real, {}, {}))
        elif info := self._extracted_info():
            contents = self._read_extracted(info, meta)
        else:
            return self._read_directory(environment, packages)
        _require_no_packages(packages)
        return contents

    def _scan_files(
        self, names: Collection[str], environment: Environment | None, traits: Traits = DIRECTORY
    ) -> Contents:
        """Read the named files, and return them as contents with no package metadata.

        The scan is kept in `_scan`. `environment` is the conda environment that the files are to be
        judged in, if any.
        """
        self._scan = DirectoryScan(self._boundary, names, self._limits, self.workers)
        members = {member.path: member for member in self._scan.members.values()}
        if environment:
            traits = in_conda(traits, is_whole_package=False)
        return Contents(
            traits,
            self._root.name,
            self._root.as_posix(),
            members,
            environment=environment,
            unread=self._boundary.unread_among(names),
        )

    def _read_binary(self, name: str, environment: Environment | None) -> Contents:
        contents = self._scan_files([name], environment, BINARY)
        if not any(member.binary for member in contents.members.values()):
            raise UsageError(
                "it is no wheel, conda package or binary",
                "Name a .whl, .conda or .tar.bz2 file, a directory, a library or an executable.",
            )
        return replace(contents, project=name)

    def _payload(self) -> list[str]:
        """Return the relative paths of the files to read, without conda-meta/ and CACHEDIR.TAG.

        Nested environments and caches are left out wherever `Boundary.walk` skips them.
        """
        names = self._boundary.walk(self._limits)
        records = f"{markers.CONDA_META}/"
        return [n for n in names if n != markers.CACHE_TAG and not n.startswith(records)]

    def _read_directory(self, prefix: Environment | None, packages: Sequence[str]) -> Contents:
        """Read a directory as the projects that pip installed there, or else as plain files.

        `prefix` is the conda environment that --prefix names. With one, the files are always plain.
        `packages` are the values of --package.
        """
        names = self._boundary.walk(self._limits)
        records = []
        if not prefix:
            records = list(records_among(self._root, names)) or records_around(self._root)
            if packages and not records:
                records = records_in(self._root)  # behind a symlink that the walk did not follow
        if not records:
            _require_no_packages(packages)
            return self._scan_files(self._without_archives(names), prefix)
        inventory = Inventory(self._boundary, None, records, self._limits)
        if self._boundary.take_owners(inventory.owners, inventory.is_installer_link):
            names = self._boundary.walk(self._limits)
        if packages:
            return self._read_named(inventory, packages)
        return self._read_all(inventory, names)

    def _without_archives(self, names: list[str]) -> list[str]:
        """Return `names` without wheels and conda packages, if the directory is a wheelhouse.

        Each of those is then an input of its own. For any other directory, `names` is returned
        whole.
        """
        rest = [name for name in names if not name.endswith(ARCHIVE_SUFFIXES)]
        if rest != names:
            with if_readable():
                in_place = self._protection is not None
                self._is_package_folder = bool(inputs_in(self._root, None, in_place))
        return rest if self._is_package_folder else names

    def _read_conda_environment(self, meta: CondaMeta, packages: Sequence[str]) -> Contents:
        if not packages and self._is_build:
            return self._read_build(meta.environment)
        inventory = Inventory(self._boundary, meta, records_in(self._root), self._limits)
        self._boundary.take_owners(inventory.owners, inventory.is_installer_link)
        if packages:
            return self._read_named(inventory, packages)
        return self._read_all(inventory, self._payload())

    def _read_all(self, inventory: Inventory, names: Collection[str]) -> Contents:
        """Read a whole environment and return its contents. Set `parts` to those of each package.

        Only packages with a binary are in `parts`, followed by the files that no package owns.
        """
        self._inventory, whole = inventory, self._scan_files(names, inventory.conda)
        self.parts = inventory.all_parts(whole)
        return whole_environment(whole, self.parts)

    def _read_named(self, inventory: Inventory, packages: Sequence[str]) -> Contents:
        """Read only the packages that --package names, and set `parts` to the contents of each.

        Return the contents of them all together or, for a single conda package, its own contents.
        """
        owners = inventory.named(packages)
        names = [name for owner in owners for name in inventory.files[owner]]
        self._inventory, whole = inventory, self._scan_files(names, inventory.conda)
        self.parts = inventory.named_parts(whole, owners, self._environ)
        first = self.parts[0]
        if len(self.parts) == 1 and first.traits.declares_requirements:
            return first
        return whole_environment(replace(whole, environment=first.environment), self.parts)

    def others(self) -> Iterable[Contents]:
        assert self._inventory
        return self._inventory.others(self.parts[0], self.workers)

    def _read_build(self, environment: Environment) -> Contents:
        """Read the files that a conda build has added to its prefix, as the package being built.

        Those are the files that no package of `environment` owns. If the input is a subfolder of
        the prefix, only the files in it are read.
        """
        self._boundary = Boundary(self._root, Purpose.PACK)
        owned = environment.owners if environment.directory == self._root else {}
        names = [name for name in self._payload() if name not in owned]
        if self._build_subfolder:
            names = [name for name in names if f"{name}/".startswith(f"{self._build_subfolder}/")]
        return as_being_built(self._scan_files(names, environment), self._environ)

    def _extracted_info(self) -> Info | None:
        """Return the parsed info/ if the directory is an extracted conda package, and else None."""
        if not os.path.lexists(self._root / INDEX):
            return None
        present = filter(os.path.exists, (str(self._root / name) for name in INFO_FILES))
        self._info_statuses = {path: os.stat(path) for path in present}
        files = read_info_files(self._root, self._limits)
        try:
            Info({INDEX: files.get(INDEX, b"")})
        except DamagedPackageError:
            return None  # other software may have an info/index.json too
        return Info(files)

    def _read_extracted(self, info: Info, meta: CondaMeta | None) -> Contents:
        self._info, self._boundary = info, Boundary(self._root, Purpose.PACK)
        names = [name for name in self._boundary.walk(self._limits) if not is_info(name)]
        files = self._scan_files(names, None)
        whole = packaged_contents(info, _UNPACKED_PACKAGE, files.root, files.members.values(), meta)
        # A symlink may lead out of this folder now, and yet lead to a member once it is installed.
        internal = {
            member.name
            for path, member in whole.members.items()
            if member.link and posixpath.normpath(f"{path}/../{member.link}") in whole.members
        }
        return replace(whole, unread=tuple(u for u in files.unread if u.name not in internal))

    def files_read(self) -> Mapping[str, os.stat_result]:
        binaries = (member for member in self._scan.members.values() if member.binary)
        return self._info_statuses | {m.path: self._scan.statuses[m.name] for m in binaries}

    def originals(self, names: Collection[str], staging: Path) -> Mapping[str, Path]:
        return {name: self._root / name for name in names}

    def apply(
        self, revision: Revision, dry_run: bool = False, commit: Commit = nullcontext
    ) -> None:
        from wheelfix.archives.directory.swap import Metadata, swap

        projects = self._projects()
        # The input may be any part of an environment, such as its lib directory.
        upwards = (self._installed_root, *self._installed_root.parents)
        conda_prefix = next(filter(markers.is_conda_environment, upwards), None)
        revise = partial(self._revised_metadata, revision, conda_prefix, projects)
        examined = {member.path for member in self._scan.members.values()}
        folders = {p.site for p in projects if not examined.isdisjoint(p.sizes)}
        if conda_prefix and conda_prefix == markers.environment_around(self._installed_root):
            folders.add(conda_prefix / markers.CONDA_META)
        statuses = self._scan.statuses | self._scan.link_statuses
        swap(self._boundary, statuses, revision, Metadata(folders, revise), dry_run, commit)

    def _revised_metadata(
        self, revision: Revision, conda_prefix: Path | None, projects: list[Project]
    ) -> dict[Path, bytes]:
        """Return the new bytes of each info/ list, conda-meta record and RECORD that changes."""
        from wheelfix.archives.conda.lists import revised_lists
        from wheelfix.archives.conda.records import revised_records
        from wheelfix.archives.directory.project_records import revised_project_records

        members, metadata = self._scan.members, {}
        if self._info:
            listed = {n for n in self._info.entries if n not in members}
            kept = {name for name in listed if os.path.lexists(self._root / name)}
            lists = revised_lists(self._info, members, kept, revision)
            metadata = {self._root / name: data for name, data in lists.items()}
        if conda_prefix:
            metadata |= revised_records(
                conda_prefix, self._installed_root, members, revision, self._limits
            )
        records = revised_project_records(projects, members, revision, self._limits)
        if self._protection:
            # The input may hold only a project's commands, while its RECORD is in a managed Python.
            self._protection.require_not_managed(records)
        return metadata | records

    def _projects(self) -> list[Project]:
        """Return the pip projects whose RECORD a repair of this directory may have to update.

        Those that conda installed are left out. A conda build's prefix or an extracted conda
        package gives [].
        """
        from wheelfix.archives.directory.project_records import projects_near

        if self._is_for_an_archive:
            return []
        names = self._scan.members
        return projects_near(self._root, self._aliases, names, self._inventory, self._limits)


def _resolve_input(path: Path) -> Path:
    """Return an input's real path, or raise UsageError if it does not exist.

    A symlink to a file in another folder stays a symlink, so that the file is judged where it is
    installed and not, say, in a package cache. Of a chain of links, the result is the last one that
    is still in the input's own folder.
    """
    real = Path(os.path.realpath(path))
    if not os.path.exists(real):
        raise UsageError("it does not exist", "Check the path.")
    folder = Path(os.path.realpath(path.parent))
    if real.is_dir() or real.parent == folder:
        return real
    # The last of a chain such as libfoo, libfoo.1 is the one that an installer made.
    link = folder / path.name
    while Path(os.path.realpath((target := folder / link.readlink()).parent)) == folder:
        link = folder / target.name
    return link


def _is_part_of_build(real: Path, prefix: Path) -> bool:
    """Is the path below a build's prefix, and not a conda environment of its own?"""
    return prefix in real.parents and not (real / markers.CONDA_META).is_dir()


def _require_no_packages(packages: Sequence[str]) -> None:
    """Raise UsageError if --package was given, for an input that is no environment."""
    if packages:
        raise UsageError(
            f"it has no {markers.CONDA_META} and no site-packages, so no package named "
            f"{packages[0]} is installed in it",
            "Name an environment, or leave out --package.",
        )
