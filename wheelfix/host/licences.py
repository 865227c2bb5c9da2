"""Where this machine keeps the licence texts of one of its packages."""

from collections.abc import Iterable
from pathlib import Path

from wheelfix.host.owners import Owner, Owners
from wheelfix.patterns import lazy_pattern

_LICENCE_NAME = lazy_pattern(r"(?i)(licen[cs]e|copying|copyright|notice).*")
_COMMON_LICENCE = lazy_pattern(rb"/usr/share/common-licenses/([\w.+-]*\w)")


def licence_files(owner: Owner, known: Owners) -> dict[str, Path]:
    """By the name that each is to have. Empty where the package installed none."""
    if owner.manager == "deb":
        return _debians(Path("/usr/share/doc", owner.name, "copyright"))
    if owner.manager in ("rpm", "apk"):
        found = _all_in(Path("/usr/share/licenses", owner.name))
        if not found and owner.manager == "rpm":
            listed = known.answer("rpm", "--query", "--licensefiles", owner.name).splitlines()
            return _by_name(map(Path, listed))
        return found
    if not owner.home:
        return {}
    home = Path(owner.home)
    at_the_top = (path for path in home.glob("*") if _LICENCE_NAME.fullmatch(path.name))
    return _by_name(at_the_top) | _all_in(home / "licenses")


def _debians(copyright_file: Path) -> dict[str, Path]:
    """It only refers to the common licences, whose texts must go along."""
    if not copyright_file.is_file():
        return {}
    common = (
        Path(found[0].decode()) for found in _COMMON_LICENCE.finditer(copyright_file.read_bytes())
    )
    return _by_name((copyright_file, *common))


def _by_name(paths: Iterable[Path]) -> dict[str, Path]:
    return {path.name: path for path in sorted(paths) if path.is_file()}


def _all_in(folder: Path) -> dict[str, Path]:
    files = filter(Path.is_file, sorted(folder.rglob("*")))
    return {path.relative_to(folder).as_posix(): path for path in files}
