"""Work out where a `noarch: python` package is installed, including CEP 20's abi3 packages."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from wheelfix.archives.conda.info import LINK, Info, Json, parse_object, string_list, subdirs
from wheelfix.archives.conda.pins import only_python
from wheelfix.errors import DamagedPackageError
from wheelfix.model.layout import SCRIPTS, SITE_PACKAGES, Layout
from wheelfix.model.package import Member
from wheelfix.settings.systems import fixed_python_folders

# A made-up Python version. Its site-packages is as deep as a real one, so relative paths out of it
# work, while no path into it can be right by chance.
_ANY_VERSION = "3.X"


def _is_noarch_python(record: Json) -> bool:
    """Is an index.json, a link.json or a conda-meta record marked `noarch: python`?"""
    kind = record.get("noarch")
    return (kind.get("type") if isinstance(kind, dict) else kind) == "python"


def packaged_layout(info: Info, members: Iterable[Member], python: Json) -> Layout:
    """Return where an installer would put a package's site-packages and scripts folders.

    The Layout is empty unless the package is `noarch: python`. `python` is the conda-meta record of
    the Python to install it for, or {}. If no subdir names the target system, the binaries among
    `members` show whether Windows's folder names apply.
    """
    link = parse_object(LINK, info.files[LINK]) if LINK in info.files else {}
    # conda goes by link.json where index.json has no `noarch` key.
    if not _is_noarch_python(info.index if info.index.get("noarch") else link):
        return Layout()
    details = link.get("noarch")
    commands = string_list(LINK, details, "entry_points") if isinstance(details, dict) else ()
    images = [image for member in members if member.binary for image in member.binary.images]
    fixed = fixed_python_folders((*subdirs(info.index), *subdirs(python)), images)
    pinned = only_python(info.depends)
    installed = re.match(r"\d+\.\d+", str(python.get("version", "")))
    version = installed[0] if installed else pinned or _ANY_VERSION
    usual, scripts = fixed or (f"lib/python{version}/{SITE_PACKAGES}", "bin")
    site = _stated_site_packages(python) or usual
    moves = {SITE_PACKAGES: site, SCRIPTS: scripts}
    return Layout(moves, varies=not fixed and not _is_pinned(site, pinned), commands=commands)


def installed_layout(record: Json, files: Iterable[str], depends: Iterable[str]) -> Layout:
    """Return where the site-packages and scripts of a `noarch: python` package were installed.

    `record` is the package's conda-meta record. For any other package, the Layout is empty.
    """
    if not _is_noarch_python(record):
        return Layout()
    parts = (name.partition(f"/{SITE_PACKAGES}/") for name in files)
    site = next((f"{top}/{SITE_PACKAGES}" for top, found, _ in parts if found), SITE_PACKAGES)
    fixed = fixed_python_folders(subdirs(record), ())
    moves = {SITE_PACKAGES: site, SCRIPTS: fixed[1] if fixed else "bin"}
    varies = site.startswith("lib/python3.") and not _is_pinned(site, only_python(depends))
    return Layout(moves, varies=varies)


def _is_pinned(site: str, pinned: str) -> bool:
    """Is `site` the site-packages path of the Python version `pinned`, such as "3.12"?"""
    return site == f"lib/python{pinned}/{SITE_PACKAGES}"


def _stated_site_packages(python: Json) -> str:
    """Return the site-packages path that a Python's record states (CEP 17), or "".

    The path is relative to the prefix. A free-threaded Python states one, such as
    lib/python3.13t/site-packages.
    """
    path = posixpath.normpath(str(python.get("python_site_packages_path") or ""))
    return "" if path.startswith(("/", ".")) else path


def as_installed(members: Iterable[Member], root: str, layout: Layout) -> Mapping[str, Member]:
    """Return a package's files by installed path below `root`, with each `path` set to that.

    Raise DamagedPackageError if two files would be installed at one path.
    """
    installed: dict[str, Member] = {}
    for member in members:
        name = layout.installed_name(member.name)
        path = f"{root}/{name}"
        if other := installed.get(path):
            raise DamagedPackageError(
                f"{other.name} and {member.name} would both be installed as {name}",
                "Build it again with only one of them.",
            )
        installed[path] = member if path == member.path else replace(member, path=path)
    return installed
