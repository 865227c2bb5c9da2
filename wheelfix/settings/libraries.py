"""What is known of particular libraries: policies/libraries.toml, and what a policy adds."""

import re
from collections.abc import Iterable, Mapping
from enum import StrEnum
from functools import cache, cached_property
from typing import NamedTuple

from wheelfix.data import POLICY_DIRECTORY
from wheelfix.names import matches_any
from wheelfix.settings.toml_files import read_toml


class LibraryRole(StrEnum):
    """libraries.toml explains each."""

    DRIVER = "driver"
    DESKTOP = "desktop"
    PYTHON = "python"
    USED_BY_PYTHON = "used-by-python"
    LIBC = "libc"
    RUNTIME = "runtime"
    BUILT_IN = "built-in"


class Family(NamedTuple):
    """One table of libraries.toml."""

    match: tuple[str, ...] = ()
    regex: str = ""
    role: str = ""
    loaded_by: str = ""
    symbols_from_host: tuple[str, ...] = ()
    stub_below_bytes: int = 0
    dlopen_wrappers: tuple[str, ...] = ()
    not_pythons_symbols: tuple[str, ...] = ()
    places: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    needed: bool = False
    files: tuple[str, ...] = ()
    advice: str = ""
    ignores: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()

    def has(self, name: str) -> bool:
        if self.regex and re.fullmatch(self.regex, name):
            return True
        return matches_any(name, self.match)


class Libraries:
    def __init__(self, families: Iterable[Family]) -> None:
        self._families = tuple(families)
        self._answers: dict[tuple[str, LibraryRole], bool] = {}

    def with_globs(self, globs: Mapping[LibraryRole, tuple[str, ...]]) -> "Libraries":
        added = (Family(match=match, role=role) for role, match in globs.items())
        return Libraries((*self._families, *added))

    def has_role(self, name: str, role: LibraryRole) -> bool:
        if (name, role) not in self._answers:
            self._answers[name, role] = any(family.has(name) for family in self._with(role))
        return self._answers[name, role]

    def names_with(self, role: LibraryRole) -> list[str]:
        return [name for family in self._with(role) for name in family.match]

    def _with(self, role: LibraryRole) -> list[Family]:
        return [family for family in self._families if family.role == role]

    def is_loaded_before_its_users(self, name: str) -> bool:
        return any(family.has(name) for family in self._families if family.loaded_by)

    def is_stub(self, name: str, size: int) -> bool:
        return any(size < family.stub_below_bytes and family.has(name) for family in self._families)

    def takes_from_host(self, name: str, symbol: str) -> bool:
        """Does the library expect the symbol of whatever program loads it?"""
        return any(
            matches_any(symbol, family.symbols_from_host) and family.has(name)
            for family in self._families
        )

    def only_looks_like_pythons(self, symbol: str) -> bool:
        return any(matches_any(symbol, family.not_pythons_symbols) for family in self._families)

    @cached_property
    def dlopen_wrappers(self) -> frozenset[str]:
        return frozenset(name for family in self._families for name in family.dlopen_wrappers)


@cache
def known_libraries() -> Libraries:
    """Without what a policy adds."""
    families = []
    for table in read_toml(POLICY_DIRECTORY / "libraries.toml").values():
        family = Family()
        for key, value in table.items():
            frozen = tuple(value) if isinstance(value, list) else value
            family = family._replace(**{key.replace("-", "_"): frozen})  # type: ignore[arg-type]
        families.append(family)
    return Libraries(families)
