"""Find the licence texts of a package that is installed on this machine."""

import re
from collections.abc import Iterable
from pathlib import Path

from wheelfix.host.owners import Owner, Owners

_LICENCE_NAME = r"(?i)(licen[cs]e|copying|copyright|notice).*"
_COMMON_LICENCE = rb"/usr/share/common-licenses/([\w.+-]*\w)"


def licence_files(owner: Owner, owners: Owners) -> dict[str, Path]:
    """Return the paths of an installed package's licence files, by a short relative name.

    The name, such as "copyright" or "GPL-2", is the one that a copy of the file gets.
    """
    if owner.manager == "deb":
        return _debian_licences(Path("/usr/share/doc", owner.name, "copyright"))
    if owner.manager in ("rpm", "apk"):
        found = _files_below(Path("/usr/share/licenses", owner.name))
        if not found and owner.manager == "rpm":
            listed = owners.query("rpm", "--query", "--licensefiles", owner.name).splitlines()
            return _files_by_name(map(Path, listed))
        return found
    if not owner.metadata_folder:
        return {}
    folder = Path(owner.metadata_folder)
    at_the_top = (path for path in folder.glob("*") if re.fullmatch(_LICENCE_NAME, path.name))
    return _files_by_name(at_the_top) | _files_below(folder / "licenses")


def _debian_licences(copyright_file: Path) -> dict[str, Path]:
    """Return a Debian copyright file and the common licence texts that it refers to."""
    if not copyright_file.is_file():
        return {}
    references = re.finditer(_COMMON_LICENCE, copyright_file.read_bytes())
    common = (Path(reference[0].decode()) for reference in references)
    return _files_by_name((copyright_file, *common))


def _files_by_name(paths: Iterable[Path]) -> dict[str, Path]:
    return {path.name: path for path in sorted(paths) if path.is_file()}


def _files_below(folder: Path) -> dict[str, Path]:
    files = filter(Path.is_file, sorted(folder.rglob("*")))
    return {path.relative_to(folder).as_posix(): path for path in files}
