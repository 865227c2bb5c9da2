"""Where an installer puts the folders of a package that is for any Python."""

from collections.abc import Mapping
from dataclasses import field

from wheelfix.patterns import lazy_pattern
from wheelfix.structures import structure

SITE_PACKAGES, SCRIPTS = "site-packages", "python-scripts"
_OF_ONE_PYTHON = lazy_pattern(r"(?:^|/)python\d\.\w+/+site-packages(?:/|$)")


@structure()
class Layout:
    """Names are relative to the package's top. The default layout moves nothing."""

    moves: Mapping[str, str] = field(default_factory=dict)  # a folder, and where it is installed
    # The path of site-packages holds Python's version, and the package admits more than one.
    varies: bool = False
    commands: tuple[str, ...] = ()  # that the installer writes, as in "name = module:function"

    @property
    def site_packages(self) -> str:
        return self.moves.get(SITE_PACKAGES, "")

    def installed_name(self, name: str) -> str:
        folder, _, rest = name.partition("/")
        return f"{self.moves[folder]}/{rest}" if rest and folder in self.moves else name

    def packaged_name(self, name: str) -> str:
        """The name that a new member needs in order to be installed under this one."""
        if self.site_packages and name.startswith(f"{self.site_packages}/"):
            return SITE_PACKAGES + name.removeprefix(self.site_packages)
        return name

    def has_a_way(self, start: str, end: str) -> bool:
        """Does one relative path lead from one installed file to the other, for every Python?"""
        return (
            not self.varies or self.is_in_site_packages(start) or not self.is_in_site_packages(end)
        )

    def is_in_site_packages(self, path: str) -> bool:
        """For the absolute path of an installed file."""
        return bool(self.site_packages) and f"/{self.site_packages}/" in path

    def below_one_python(self, path: str) -> str | None:
        """What follows, in a path that spells out the site-packages of only one of its Pythons."""
        found = _OF_ONE_PYTHON.search(path) if self.varies else None
        return path[found.end() :] if found else None
