"""What conda-meta says is installed in an environment."""

import os
import posixpath
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from wheelfix.archives.conda.info import INFO_FILES, Json, parse_object, string_list, subdirs
from wheelfix.archives.conda.noarch import installed_layout
from wheelfix.archives.directory.markers import CONDA_META
from wheelfix.archives.safety import require_metadata_size
from wheelfix.errors import UsageError, as_storage_error
from wheelfix.host.source import read_file
from wheelfix.model.layout import Layout
from wheelfix.model.package import Environment, Limits
from wheelfix.structures import structure

_REINSTALL = "Install that package again, or create the environment anew."


def read_metadata(path: Path, limits: Limits) -> bytes:
    """Return a metadata file's bytes. Raise a clear error if it is unreadable or too large."""
    with as_storage_error(f"{path} cannot be read", "Make it a readable file, or remove it."):
        require_metadata_size(str(path), path.stat().st_size, limits)
        return read_file(path)


def read_record(path: Path, limits: Limits, remedy: str = "") -> Json:
    """Parse one package's JSON file in conda-meta.

    If it is damaged, raise DamagedPackageError with `remedy` as the advice to the user.
    """
    return parse_object(str(path), read_metadata(path, limits), remedy)


def read_info_files(
    directory: Path, limits: Limits, names: Iterable[str] = INFO_FILES
) -> dict[str, bytes]:
    """Read files such as info/index.json from an extracted package, and return them by name.

    Those of `names` that do not exist are left out.
    """
    return {
        name: read_metadata(path, limits)
        for name in names
        if os.path.exists(path := directory / name) and not os.path.isdir(path)
    }


def path_entries(record: Json) -> list[Json]:
    """Return the valid entries, one for each file, in the `paths_data` of a conda-meta record."""
    data = record.get("paths_data")
    entries = data.get("paths") if isinstance(data, dict) else None
    if not isinstance(entries, list):
        return []
    return [e for e in entries if isinstance(e, dict) and isinstance(e.get("_path"), str)]


@structure()
class Installed:
    """One installed conda package, as its record in conda-meta describes it."""

    location: Path  # the path of its record
    record: Json  # without the lists of files
    depends: tuple[str, ...]
    files: tuple[str, ...]
    relocated: tuple[str, ...]  # the files into which the installer wrote the prefix
    # Maps names in the archive to installed names. conda, unlike micromamba, keeps the archive's
    # names in `paths_data`.
    layout: Layout

    @property
    def extracted(self) -> Path | None:
        """The package's folder in the package cache, which holds its recipe; None if unrecorded."""
        directory = self.record.get("extracted_package_dir")
        return Path(directory) if directory and isinstance(directory, str) else None


class CondaMeta:
    """An index of a conda environment: its packages, their dependencies and their files."""

    def __init__(self, directory: Path, limits: Limits, linked: Path | None = None) -> None:
        """Read the conda-meta records of the environment at `directory`, or raise UsageError.

        `linked` is a folder in the environment that is a symlink to other storage. Its files are
        treated as inside the environment all the same.
        """
        self.directory, self._linked = Path(os.path.realpath(directory)), linked
        if not os.path.isdir(self.directory / CONDA_META):
            raise UsageError(
                f"{directory} has no {CONDA_META}, so it is not a conda environment",
                "Give --prefix the directory of an environment, such as $CONDA_PREFIX.",
            )
        self._real_parent = cache(self._real_folder_name)
        records = self._records(self.directory / CONDA_META)
        self.packages: Mapping[str, Installed] = dict(self._read(path, limits) for path in records)
        self.environment = Environment(
            directory=self.directory,
            owners={file: name for name, found in self.packages.items() for file in found.files},
            depends={name: found.depends for name, found in self.packages.items()},
            subdir=self._usual_subdir(),
        )

    @property
    def python(self) -> Json:
        """The conda-meta record of the environment's `python` package, or {} if it has none."""
        return self.packages["python"].record if "python" in self.packages else {}

    def _usual_subdir(self) -> str:
        counts = Counter(name for found in self.packages.values() for name in subdirs(found.record))
        del counts["noarch"]
        return max(counts, key=counts.__getitem__, default="")

    @staticmethod
    def _records(folder: Path) -> list[Path]:
        # A glob would treat a folder that it has no permission to list as empty.
        with as_storage_error(f"{folder} cannot be read", "Check its permissions."):
            return sorted(path for path in folder.iterdir() if path.match("[!.]*.json"))

    def _read(self, path: Path, limits: Limits) -> tuple[str, Installed]:
        record = read_record(path, limits, _REINSTALL)
        entries = path_entries(record)
        files = string_list(str(path), record, "files", _REINSTALL)
        depends = string_list(str(path), record, "depends", _REINSTALL)
        layout = installed_layout(record, files, depends)
        relocated = (entry["_path"] for entry in entries if _was_relocated(entry))
        return str(record.get("name") or path.stem.rsplit("-", 2)[0]), Installed(
            location=path,
            record={k: v for k, v in record.items() if k not in ("files", "paths_data")},
            depends=depends,
            files=self._real_names(files or [entry["_path"] for entry in entries]),
            relocated=self._real_names(map(layout.installed_name, relocated)),
            layout=layout,
        )

    def _real_folder_name(self, parent: str) -> str | None:
        """Resolve the symlinks in a folder's path, and return it relative to the environment.

        The result is like "lib/", or "" for the top. It is None if the folder lies outside.
        """
        try:
            real = Path(os.path.realpath(self.directory / parent))
            if self._linked and real.is_relative_to(stored := os.path.realpath(self._linked)):
                real = self._linked / real.relative_to(stored)
            real = real.relative_to(self.directory)
        except ValueError:
            return None
        return "".join(f"{part}/" for part in real.parts)

    def real_name(self, listed: str) -> str | None:
        """Return a path from a conda-meta file list, with the symlinks in its folders resolved.

        Both paths are relative to the environment. The result is None if the file then lies
        outside, or if the name is not a valid one.
        """
        parent, name = posixpath.split(listed)
        real = self._real_parent(parent)
        return None if real is None or name in ("", ".", "..") or "\0" in name else real + name

    def _real_names(self, listed: Iterable[str]) -> tuple[str, ...]:
        return tuple(filter(None, map(self.real_name, listed)))


def _was_relocated(entry: Json) -> bool:
    """Did the installer write the prefix into the file that this entry describes?

    conda records the placeholder, but micromamba records only that the hash changed.
    """
    packaged, installed = entry.get("sha256"), entry.get("sha256_in_prefix")
    return bool(entry.get("prefix_placeholder") or (packaged and installed not in (None, packaged)))
