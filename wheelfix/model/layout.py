"""Where an installer puts the folders of a package that is for any Python."""

import re
from collections.abc import Mapping
from dataclasses import field

from wheelfix.structures import structure

SITE_PACKAGES, SCRIPTS = "site-packages", "python-scripts"
_VERSIONED_SITE_PACKAGES = r"(?:^|/)python\d\.\w+/+site-packages(?:/|$)"


@structure()
class Layout:
    """How an installer moves the folders of a conda package that is for any Python.

    Names are relative to the package's top. The default layout moves nothing.
    """

    moves: Mapping[str, str] = field(default_factory=dict)  # a folder, and where it is installed
    # The path of site-packages holds Python's version, and the package admits more than one.
    varies: bool = False
    commands: tuple[str, ...] = ()  # that the installer writes, as in "name = module:function"

    @property
    def site_packages(self) -> str:
        """Where the package's site-packages folder is installed; empty if it is not moved."""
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
        """Return whether one relative path leads from `start` to `end` under every Python."""
        if not self.varies:
            return True
        return self.is_in_site_packages(start) or not self.is_in_site_packages(end)

    def is_in_site_packages(self, path: str) -> bool:
        """Return whether the absolute path of an installed file is in the moved site-packages."""
        return bool(self.site_packages) and f"/{self.site_packages}/" in path

    def after_versioned_site_packages(self, path: str) -> str | None:
        """Return what follows pythonX.Y/site-packages in a path, which suits only one Python.

        Return None if the path has no such part, or if the package admits only one Python anyway.
        """
        found = re.search(_VERSIONED_SITE_PACKAGES, path) if self.varies else None
        return path[found.end() :] if found else None
