"""A directory or one binary, which is repaired where it is."""

import os
import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from wheelfix.archives.base import Commit, Unpacked
from wheelfix.archives.conda.environment import CONDA_META, CondaMeta, read_info_files
from wheelfix.archives.conda.info import (
    INDEX,
    INFO_FILES,
    Info,
    is_info,
    subdirs,
)
from wheelfix.archives.conda.noarch import as_installed, packaged_layout
from wheelfix.archives.conda.recipe import AllowLists, packaged_allow_lists, source_allow_lists
from wheelfix.archives.directory.boundary import Boundary, Purpose
from wheelfix.archives.directory.markers import environment_around, package_cache_around
from wheelfix.archives.directory.parts import Inventory
from wheelfix.archives.directory.projects import Project, records_among, records_around, records_in
from wheelfix.archives.directory.scan import DirectoryScan
from wheelfix.archives.inputs import inputs_in
from wheelfix.archives.probing import ARCHIVE_SUFFIXES
from wheelfix.archives.traits import BINARY, DIRECTORY, in_conda
from wheelfix.errors import (
    DamagedPackageError,
    UsageError,
    if_readable,
)
from wheelfix.host.paths import links_on_the_way
from wheelfix.host.workers import Workers
from wheelfix.model.package import (
    BuildFacts,
    Contents,
    Environment,
    Limits,
    Revision,
    Traits,
)
from wheelfix.names import listing

if TYPE_CHECKING:
    from wheelfix.archives.directory.protection import Protection

_UNPACKED_PACKAGE = in_conda(DIRECTORY, is_whole_package=True)


class Directory(Unpacked):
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
        """`protection` is given where it is opened to be repaired."""
        self.path, self.workers = path, workers
        self._limits, self._environ, self._protection = limits, environ, protection
        self._inventory: Inventory | None = None  # of an environment
        self._info: Info | None = None  # of an extracted package
        self._stands_for_packages = False  # that are inputs of their own
        self._info_statuses: dict[str, os.stat_result] = {}
        real = _meant_by(path)
        self._root = real if real.is_dir() else real.parent
        self._part = ""  # of a build's prefix, where only that is the input
        building = self._build_prefix()
        if building and building in real.parents and not (packages or (real / CONDA_META).is_dir()):
            part = real.resolve() if building in real.resolve().parents else real
            self._part, self._root, real = part.relative_to(building).as_posix(), building, building
        self._aliases = _aliases_of(self._root, path, environ) if protection else []
        # Where its environment has it, which may be only a symlink to other storage.
        self._place = next(filter(environment_around, (self._root, *self._aliases)), self._root)
        purpose = Purpose.REPAIR if protection else Purpose.CHECK
        self._boundary = Boundary(self._root, purpose, "" if real.is_dir() else real.name)
        if protection and building != self._root:
            protection.require_unprotected(real)
            protection.require_not_frozen(self._place)
        self.contents = self._read_any(real, prefix, packages)
        if protection and not self._is_for_an_archive:
            self._require_repairable(protection, real)

    @property
    def _is_for_an_archive(self) -> bool:
        """A build's files, and those of an extracted package, are on their way into one."""
        return self._build_prefix() == self._root or self._info is not None

    def _require_repairable(self, protection: "Protection", real: Path) -> None:
        """For what only reading shows."""
        members = self._scan.members.values()
        binaries = [Path(member.path) for member in members if member.binary]
        protection.require_not_managed(binaries)
        if real.is_symlink() and not self._is_installers_link(real):
            raise UsageError(
                f"it is a symlink to {os.path.realpath(real)}, which is in another folder",
                "Name that file, if it is the one to change.",
            )
        if environment_around(self._root) == self._root:
            return
        if self._stands_for_packages:
            return
        for folder in self._boundary.nested_folders():
            protection.require_not_frozen(folder)
        others = [each.name for each in self.contents.unread if each.may_be_named]
        if others and not binaries and not self._inventory:
            raise UsageError(
                f"it has no binary of its own, and --in-place does not enter {listing(others, 3)}",
                "Name each environment or folder that is to be changed.",
            )

    def _is_installers_link(self, link: Path) -> bool:
        """Was it made in place of a copy, so that a repaired copy may take its place?"""
        real = link.resolve()
        if package_cache_around(real):
            return True
        listing_it = (p for p in self._projects() if link.as_posix() in p.sizes)
        return any(real.as_posix() not in project.sizes for project in listing_it)

    def _read_any(self, real: Path, prefix: Path | None, packages: Sequence[str]) -> Contents:
        if os.path.isdir(real / CONDA_META):
            return self._read_conda(CondaMeta(real, self._limits), packages)
        meta = CondaMeta(prefix, self._limits) if prefix else None
        environment = meta.environment if meta else None
        if not real.is_dir():
            contents = self._read_binary(real.name, environment)
        elif self._build_prefix() == self._root:
            contents = self._read_build(environment or Environment(real, {}, {}))
        elif info := self._extracted_info():
            contents = self._read_extracted(info, meta)
        else:
            return self._read_directory(environment, packages)
        _require_none(packages)
        return contents

    def _read(
        self, names: Collection[str], environment: Environment | None, traits: Traits = DIRECTORY
    ) -> Contents:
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
        contents = self._read([name], environment, BINARY)
        if not any(member.binary for member in contents.members.values()):
            raise UsageError(
                "it is no wheel, conda package or binary",
                "Name a .whl, .conda or .tar.bz2 file, a directory, a library or an executable.",
            )
        return replace(contents, project=name)

    def _build_prefix(self) -> Path | None:
        environ = self._environ
        # The builders set the same variables for a recipe's tests.
        building = environ.get("CONDA_BUILD") and environ.get("CONDA_BUILD_STATE") != "TEST"
        return (
            Path(os.path.realpath(environ["PREFIX"]))
            if building and environ.get("PREFIX")
            else None
        )

    def _payload(self) -> list[str]:
        names = self._boundary.walk(self._limits)
        return [n for n in names if n != "CACHEDIR.TAG" and not n.startswith(f"{CONDA_META}/")]

    def _read_directory(self, prefix: Environment | None, packages: Sequence[str]) -> Contents:
        names = self._boundary.walk(self._limits)
        records = []
        if not prefix:
            records = list(records_among(self._root, names)) or records_around(self._root)
        if not records and packages and not prefix:
            records = records_in(self._root)  # behind a symlink that the walk did not follow
        if not records:
            _require_none(packages)
            return self._read(self._without_inputs(names), prefix)
        inventory = Inventory(self._boundary, None, records, self._limits)
        if self._boundary.take_owners(inventory.owners, inventory.is_installers_link):
            names = self._boundary.walk(self._limits)
        return (
            self._read_named(inventory, packages) if packages else self._read_all(inventory, names)
        )

    def _without_inputs(self, names: list[str]) -> list[str]:
        """A folder of packages is judged only for what else is nested or linked there."""
        rest = [name for name in names if not name.endswith(ARCHIVE_SUFFIXES)]
        if rest != names:
            with if_readable():
                in_place = self._protection is not None
                self._stands_for_packages = bool(inputs_in(self._root, None, in_place))
        return rest if self._stands_for_packages else names

    def _read_conda(self, meta: CondaMeta, packages: Sequence[str]) -> Contents:
        if not packages and self._build_prefix() == self._root:
            return self._read_build(meta.environment)
        inventory = Inventory(self._boundary, meta, records_in(self._root), self._limits)
        self._boundary.take_owners(inventory.owners, inventory.is_installers_link)
        if packages:
            return self._read_named(inventory, packages)
        return self._read_all(inventory, self._payload())

    def _read_all(self, inventory: Inventory, names: Collection[str]) -> Contents:
        self._inventory, whole = inventory, self._read(names, inventory.conda)
        self.parts = inventory.all_parts(whole)
        return _whole_of(whole, self.parts)

    def _read_named(self, inventory: Inventory, packages: Sequence[str]) -> Contents:
        owners = inventory.named(packages)
        names = [name for owner in owners for name in inventory.files[owner]]
        self._inventory, whole = inventory, self._read(names, inventory.conda)
        self.parts = inventory.named_parts(whole, owners, self._recipe_allow_lists)
        first = self.parts[0]
        if len(self.parts) == 1 and first.traits.declares_requirements:
            return first
        return _whole_of(replace(whole, environment=first.environment), self.parts)

    def others(self) -> Iterable[Contents]:
        assert self._inventory
        return self._inventory.others(self.parts[0], self.workers)

    def _recipe_allow_lists(self, package: str, subdir: str) -> AllowLists:
        directory = self._environ.get("RECIPE_DIR")
        return source_allow_lists(Path(directory), package, subdir) if directory else AllowLists()

    def _read_build(self, environment: Environment) -> Contents:
        environ, self._boundary = self._environ, Boundary(self._root, Purpose.PACK)
        project, subdir = environ.get("PKG_NAME", ""), environ.get("target_platform", "")
        owned = environment.owners if environment.directory == self._root else {}
        names = [name for name in self._payload() if name not in owned]
        if self._part:
            names = [name for name in names if f"{name}/".startswith(f"{self._part}/")]
        contents = self._read(names, environment)
        allowed = self._recipe_allow_lists(project, subdir)
        spellings = (
            spell(directory)
            for directory in filter(None, map(environ.get, ("BUILD_PREFIX", "SRC_DIR")))
            # Without build requirements of its own, conda-build makes BUILD_PREFIX the prefix.
            if not self._root.is_relative_to(os.path.realpath(directory))
            for spell in (os.path.normpath, os.path.realpath)
        )
        binaries = (member.name for member in contents.members.values() if member.binary)
        facts = BuildFacts(
            # The builder goes on to register its prefix as the placeholder.
            placeholders=dict.fromkeys(binaries, os.path.normpath(environ["PREFIX"])),
            allowed_missing=allowed.missing,
            allowed_search_paths=allowed.search_paths,
            build_directories=tuple(dict.fromkeys(spellings)),
        )
        return replace(
            contents,
            project=project or contents.project,
            version=environ.get("PKG_VERSION", ""),
            platforms=(subdir,) if subdir else (),
            build=facts,
        )

    def _extracted_info(self) -> Info | None:
        if not os.path.lexists(self._root / INDEX):
            return None
        present = filter(os.path.exists, (str(self._root / name) for name in INFO_FILES))
        self._info_statuses = {path: os.stat(path) for path in present}
        files = read_info_files(self._root, self._limits)
        try:
            Info({INDEX: files.get(INDEX, b"")})
        except DamagedPackageError:
            return None  # conda has no claim on that name
        return Info(files)

    def _read_extracted(self, info: Info, meta: CondaMeta | None) -> Contents:
        self._info, self._boundary = info, Boundary(self._root, Purpose.PACK)
        allowed = packaged_allow_lists(info.files)
        facts = BuildFacts(
            placeholders={name: found.text for name, found in info.placeholders.items()},
            allowed_missing=allowed.missing,
            allowed_search_paths=allowed.search_paths,
        )
        names = [name for name in self._boundary.walk(self._limits) if not is_info(name)]
        files = self._read(names, meta.environment if meta else None)
        layout = packaged_layout(info, files.members.values(), meta.python if meta else {})
        members = as_installed(files.members.values(), files.root, layout)
        # Such a link may lead out of this folder, and come home once it is installed.
        at_home = {
            member.name
            for path, member in members.items()
            if member.link and posixpath.normpath(f"{path}/../{member.link}") in members
        }
        return replace(
            files,
            members=members,
            unread=tuple(each for each in files.unread if each.name not in at_home),
            layout=layout,
            traits=_UNPACKED_PACKAGE,
            build=facts,
            project=info.name,
            version=info.version,
            platforms=subdirs(info.index),
            requirements=info.depends,
        )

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
        homes = (d for d in (self._place, *self._place.parents) if os.path.isdir(d / CONDA_META))
        home = next(homes, None)
        revise = partial(self._revised_metadata, revision, home, projects)
        examined = {member.path for member in self._scan.members.values()}
        folders = {p.site for p in projects if not examined.isdisjoint(p.sizes)}
        if home and home == environment_around(self._place):
            folders.add(home / CONDA_META)
        statuses = self._scan.statuses | self._scan.link_statuses
        swap(self._boundary, statuses, revision, Metadata(folders, revise), dry_run, commit)

    def _revised_metadata(
        self, revision: Revision, home: Path | None, projects: list[Project]
    ) -> dict[Path, bytes]:
        from wheelfix.archives.conda.lists import revised_lists
        from wheelfix.archives.conda.records import revised_records
        from wheelfix.archives.directory.project_records import revised_project_records

        members, metadata = self._scan.members, {}
        if self._info:
            listed = {n for n in self._info.entries if n not in members}
            kept = {name for name in listed if os.path.lexists(self._root / name)}
            lists = revised_lists(self._info, members, kept, revision)
            metadata = {self._root / name: data for name, data in lists.items()}
        if home:
            metadata |= revised_records(home, self._place, members, revision, self._limits)
        records = revised_project_records(projects, members, revision, self._limits)
        if self._protection:
            # A project has files outside its site-packages too, such as its commands.
            self._protection.require_not_managed(records)
        return metadata | records

    def _projects(self) -> list[Project]:
        from wheelfix.archives.directory.project_records import (
            projects_among,
            projects_around,
            without_condas,
        )

        if self._is_for_an_archive:
            return []
        inventory, limits = self._inventory, self._limits
        projects = inventory.projects if inventory else projects_around(self._root, limits)
        # As from `pip install --target`. One that another project lists is only its data.
        unlisted = (n for n in self._scan.members if not inventory or n not in inventory.owners)
        more = [*projects_among(self._root, unlisted, limits)]
        more += [p for alias in self._aliases for p in projects_around(alias, limits)]
        by_folder = {project.info: project for project in projects}
        for project in more:
            by_folder.setdefault(project.info, project)
        return list(without_condas(by_folder.values(), limits))


def _meant_by(path: Path) -> Path:
    """A symlink stands for a folder, or for a file beside it. One to a file elsewhere is itself."""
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


def _aliases_of(root: Path, given: Path, environ: Mapping[str, str]) -> list[Path]:
    """The paths that a real folder has through each symlink by which it was named.

    Nothing leads back from a moved folder to its link, so the active environment's count too.
    """
    # Only the shell knows by which way it came to the working directory.
    by_shell = Path(environ.get("PWD", ""), given).absolute()
    is_the_same = os.path.exists(by_shell) and by_shell.samefile(given)
    links = dict.fromkeys(links_on_the_way(by_shell if is_the_same else given.absolute()))
    if not any(map(environment_around, (root, *links))):
        links.update(dict.fromkeys(_links_in_the_active_environment(environ)))
    targets = ((link, Path(os.path.realpath(link))) for link in links)
    return [link / root.relative_to(real) for link, real in targets if root.is_relative_to(real)]


def _links_in_the_active_environment(environ: Mapping[str, str]) -> Iterator[Path]:
    """Where a package is, or a folder of one."""
    for prefix in filter(None, map(environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX"))):
        with if_readable():
            for site in sorted({record.parents[1] for record in records_in(Path(prefix))}):
                yield from filter(os.path.islink, (*site.glob("*"), *site.glob("*/*")))


def _require_none(packages: Sequence[str]) -> None:
    if packages:
        raise UsageError(
            f"it has no {CONDA_META} and no site-packages, so no package named {packages[0]} is "
            "installed in it",
            "Name an environment, or leave out --package.",
        )


def _whole_of(files: Contents, parts: Sequence[Contents]) -> Contents:
    """With what --test needs to know of its packages."""
    placeholders = {name: to for part in parts for name, to in part.build.placeholders.items()}
    return replace(
        files,
        build=BuildFacts(placeholders),
        host=next((part.host for part in parts if part.host), None),
        import_paths=tuple(dict.fromkeys(p.site_packages for p in parts if p.site_packages)),
    )
