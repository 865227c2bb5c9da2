"""Where an installer puts the folders of a `noarch: python` conda package."""

import re
from collections.abc import Mapping
from dataclasses import field

from wheelfix.structures import structure

SITE_PACKAGES, SCRIPTS = "site-packages", "python-scripts"
_VERSIONED_SITE_PACKAGES = r"(?:^|/)python\d\.\w+/+site-packages(?:/|$)"


@structure()
class Layout:
    """Where an installer puts site-packages/ and python-scripts/ of a `noarch: python` package.

    Names are relative to the conda package's top. The default layout moves nothing.
    """

    moves: Mapping[str, str] = field(default_factory=dict)  # a folder, and where it is installed
    # The path of site-packages holds Python's version, and the package admits more than one.
    varies: bool = False
    # The entry-point scripts that the installer writes, as in "name = module:function".
    commands: tuple[str, ...] = ()

    @property
    def site_packages(self) -> str:
        """Where site-packages/ is installed, as in lib/python3.12/site-packages, or ""."""
        return self.moves.get(SITE_PACKAGES, "")

    def installed_name(self, name: str) -> str:
        """Return the name under which a member of the archive is installed."""
        folder, _, rest = name.partition("/")
        return f"{self.moves[folder]}/{rest}" if rest and folder in self.moves else name

    def packaged_name(self, name: str) -> str:
        """Return the name that a member needs in the archive to be installed as `name`."""
        if self.site_packages and name.startswith(f"{self.site_packages}/"):
            return SITE_PACKAGES + name.removeprefix(self.site_packages)
        return name

    def has_stable_relative_path(self, start: str, end: str) -> bool:
        """Return whether one relative path leads from `start` to `end` under every Python version.

        It is False only from outside site-packages to inside it, where the path would spell out
        pythonX.Y and the package admits several versions.
        """
        if not self.varies:
            return True
        return self.is_in_site_packages(start) or not self.is_in_site_packages(end)

    def is_in_site_packages(self, path: str) -> bool:
        """Return whether the absolute path of an installed file is in the moved site-packages."""
        return bool(self.site_packages) and f"/{self.site_packages}/" in path

    def after_versioned_site_packages(self, path: str) -> str | None:
        """Return the rest of `path` after pythonX.Y/site-packages/, or None if it has no such part.

        Also return None if the package's site-packages is the same for every Python version that
        the package admits, since a path that spells out the version is then always right.
        """
        found = re.search(_VERSIONED_SITE_PACKAGES, path) if self.varies else None
        return path[found.end() :] if found else None
