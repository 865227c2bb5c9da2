"""A directory or one binary, which is repaired where it is."""

import os
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from wheelfix.archives.base import Commit, Unpacked
from wheelfix.archives.conda.environment import CONDA_META, CondaMeta, Installed, read_info_files
from wheelfix.archives.conda.info import (
    INDEX,
    INFO_FILES,
    RENDERED_META,
    RENDERED_RECIPE,
    Info,
    is_info,
    subdirs,
)
from wheelfix.archives.conda.recipe import AllowLists, packaged_allow_lists, source_allow_lists
from wheelfix.archives.directory.scan import DirectoryScan, walk
from wheelfix.archives.traits import BINARY, DIRECTORY, in_conda
from wheelfix.errors import DamagedPackageError, UsageError
from wheelfix.host.workers import Workers
from wheelfix.model.package import BuildFacts, Contents, Environment, Limits, Revision, Traits

_UNPACKED_PACKAGE = in_conda(DIRECTORY, is_whole_package=True)


class Directory(Unpacked):
    def __init__(
        self,
        path: Path,
        limits: Limits,
        workers: Workers,
        prefix: Path | None,
        package: str | None,
        environ: Mapping[str, str],
    ) -> None:
        self.path, self.workers = path, workers
        self._limits, self._package, self._environ = limits, package, environ
        self._info: Info | None = None  # of an extracted package
        self._info_statuses: dict[str, os.stat_result] = {}
        real = Path(os.path.realpath(path))
        if not os.path.exists(real):
            raise UsageError("it does not exist", "Check the path.")
        self._root = real if real.is_dir() else real.parent
        self._part = ""  # of a build's prefix, where only that is the input
        building = self._build_prefix()
        if building and building in real.parents and not (package or (real / CONDA_META).is_dir()):
            self._part, self._root, real = real.relative_to(building).as_posix(), building, building
        is_environment = os.path.isdir(real / CONDA_META)
        if package and not is_environment:
            raise UsageError(
                f"it has no {CONDA_META}, so no package named {package} is installed in it",
                "Name a conda environment, or leave out --package.",
            )
        if is_environment:
            self.contents = self._read_environment(CondaMeta(real, limits))
            return
        environment = CondaMeta(prefix, limits).environment if prefix else None
        if not real.is_dir():
            self.contents = self._read_binary(real.name, environment)
        elif self._build_prefix() == self._root:
            self.contents = self._read_build(environment or Environment(real, {}, {}))
        elif info := self._extracted_info():
            self.contents = self._read_extracted(info, environment)
        else:
            self.contents = self._read(walk(str(real), limits), environment)

    def _read(
        self, names: Collection[str], environment: Environment | None, traits: Traits = DIRECTORY
    ) -> Contents:
        self._scan = DirectoryScan(self._root.as_posix(), names, self._limits, self.workers)
        members = {member.path: member for member in self._scan.members.values()}
        if environment:
            traits = in_conda(traits, is_whole_package=False)
        return Contents(
            traits, self._root.name, self._root.as_posix(), members, environment=environment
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
        names = walk(str(self._root), self._limits)
        return [n for n in names if n != "CACHEDIR.TAG" and not n.startswith(f"{CONDA_META}/")]

    def _read_environment(self, meta: CondaMeta) -> Contents:
        if self._package:
            return self._read_installed(meta, self._package)
        if self._build_prefix() == self._root:
            return self._read_build(meta.environment)
        relocated = (name for found in meta.packages.values() for name in found.relocated)
        facts = BuildFacts(
            placeholders=dict.fromkeys(relocated, self._root.as_posix()),
            allowed_missing_for={
                name: globs
                for found in meta.packages.values()
                if (globs := self._allowed_missing(found))
                for name in found.files
            },
        )
        return replace(self._read(self._payload(), meta.environment), build=facts)

    def _allowed_missing(self, installed: Installed) -> tuple[str, ...]:
        if installed.extracted is None:
            return ()
        recipes = read_info_files(
            installed.extracted, self._limits, (RENDERED_META, RENDERED_RECIPE)
        )
        return packaged_allow_lists(recipes).missing

    def _read_installed(self, meta: CondaMeta, package: str) -> Contents:
        installed = meta.find(package)
        platforms = subdirs(installed.record)
        info_files = (
            read_info_files(installed.extracted, self._limits) if installed.extracted else {}
        )
        if info_files:
            allowed = packaged_allow_lists(info_files)
        else:
            allowed = self._recipe_allow_lists(package, "".join(platforms))
        facts = BuildFacts(
            # In an installed file, the prefix itself stands where the placeholder was.
            placeholders=dict.fromkeys(installed.relocated, self._root.as_posix()),
            allowed_missing=allowed.missing,
            allowed_search_paths=allowed.search_paths,
        )
        return replace(
            self._read(installed.files, meta.environment),
            traits=_UNPACKED_PACKAGE,
            build=facts,
            project=package,
            version=str(installed.record.get("version", "")),
            platforms=platforms,
            requirements=installed.depends,
        )

    def _recipe_allow_lists(self, package: str, subdir: str) -> AllowLists:
        directory = self._environ.get("RECIPE_DIR")
        return source_allow_lists(Path(directory), package, subdir) if directory else AllowLists()

    def _read_build(self, environment: Environment) -> Contents:
        environ = self._environ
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

    def _read_extracted(self, info: Info, environment: Environment | None) -> Contents:
        self._info = info
        allowed = packaged_allow_lists(info.files)
        facts = BuildFacts(
            placeholders={name: found.text for name, found in info.placeholders.items()},
            allowed_missing=allowed.missing,
            allowed_search_paths=allowed.search_paths,
        )
        names = [name for name in walk(str(self._root), self._limits) if not is_info(name)]
        return replace(
            self._read(names, environment),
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
        from wheelfix.archives.directory.swap import swap

        metadata = self._revised_metadata(revision)
        swap(self._root, self._scan.statuses, revision, metadata, dry_run, commit)

    def _revised_metadata(self, revision: Revision) -> dict[Path, bytes]:
        from wheelfix.archives.conda.lists import revised_lists
        from wheelfix.archives.conda.records import revised_records

        members, metadata = self._scan.members, {}
        if self._info:
            listed = {n for n in self._info.entries if n not in members}
            kept = {name for name in listed if os.path.lexists(self._root / name)}
            lists = revised_lists(self._info, members, kept, revision)
            metadata = {self._root / name: data for name, data in lists.items()}
        # The input may be any part of an environment, such as its lib directory.
        homes = (d for d in (self._root, *self._root.parents) if os.path.isdir(d / CONDA_META))
        if home := next(homes, None):
            metadata |= revised_records(
                home, self._root, self._package, members, revision, self._limits
            )
        return metadata
