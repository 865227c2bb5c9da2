"""Knowledge of particular libraries, from policies/libraries.toml and the user's policy."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum
from functools import cache, cached_property
from typing import Any, NamedTuple

from wheelfix.data import POLICY_DIRECTORY
from wheelfix.errors import UsageError
from wheelfix.names import PROJECT, matches_any, suggest
from wheelfix.settings.toml_files import read_toml

# A way out, a variable, a glob, a Windows path, stray blanks, one machine's path, or a library.
_NOT_A_FOLDER = r"\.\.|[:$~*?\\\0]|^\s|\s$|site-packages|\.(so[.\d]*|dylib|dll)$"


class LibraryRole(StrEnum):
    """A category of library that gets special treatment, such as a GPU driver or libc.

    policies/libraries.toml explains each role.
    """

    DRIVER = "driver"
    DESKTOP = "desktop"
    NOT_SLIM = "not-slim"
    HOST = "host"
    PYTHON = "python"
    USED_BY_PYTHON = "used-by-python"
    LIBC = "libc"
    RUNTIME = "runtime"
    BUILT_IN = "built-in"
    ALWAYS_LOADED = "always-loaded"
    WITH_PYTHON = "with-python"
    DEBUG_RUNTIME = "debug-runtime"
    NOT_REDISTRIBUTABLE = "not-redistributable"
    SAMPLE = "sample"
    PLUGIN = "plugin"
    COMMON_NAME = "common-name"
    TUNED = "tuned"


class Family(NamedTuple):
    """What wheelfix knows about one library, or a group such as the GPU drivers.

    It is one table of policies/libraries.toml, and that file explains each key.
    """

    match: tuple[str, ...] = ()
    regex: str = ""
    role: str = ""
    install: str = ""
    loaded_by: str = ""
    symbols_from_host: tuple[str, ...] = ()
    stub_below_bytes: int = 0
    dlopen_wrappers: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    not_pythons_symbols: tuple[str, ...] = ()
    built_in_symbols: tuple[str, ...] = ()
    project_symbols: tuple[str, ...] = ()
    not_built_in_symbols: tuple[str, ...] = ()
    places: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    adds: bool = False
    users_places: tuple[str, ...] = ()
    needed: bool = False
    files: tuple[str, ...] = ()
    advice: str = ""
    ignores: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()
    pythons: tuple[str, ...] = ()
    always_loaded: bool = False
    projects: tuple[str, ...] = ()
    folder: str = ""
    needed_by: tuple[str, ...] = ()
    never_loads: tuple[str, ...] = ()
    interchangeable: bool = False
    self_test_symbols: tuple[str, ...] = ()
    changed_in: str = ""
    changed_symbols: tuple[str, ...] = ()
    unchanged_with: tuple[str, ...] = ()
    single: str = ""
    symbols: tuple[str, ...] = ()
    unique_symbols: tuple[str, ...] = ()
    core_symbols: tuple[str, ...] = ()
    state_symbols: tuple[str, ...] = ()
    newest_symbols: tuple[str, ...] = ()
    state_users: tuple[str, ...] = ()
    number_users: tuple[str, ...] = ()
    renumbered_users: tuple[str, ...] = ()
    called_at_load: tuple[str, ...] = ()
    initializer: str = ""
    devices: tuple[str, ...] = ()
    device_files: tuple[str, ...] = ()
    device_variables: tuple[str, ...] = ()

    def has(self, name: str) -> bool:
        """Return whether this entry covers a library's name, by its `match` globs or `regex`."""
        if self.regex and re.fullmatch(self.regex, name):
            return True
        return matches_any(name, self.match)

    def describes(self, path: str) -> bool:
        """Return whether `path` is where this library keeps its plugins or data.

        It is if the path, or its real path, matches a glob in `places`.
        """
        globs = [p if p.startswith(("/", "*")) else f"*/{p.lstrip('./')}" for p in self.places]
        return matches_any(path, globs) or matches_any(os.path.realpath(path), globs)

    def place_of(self, path: str) -> str:
        """Return `path`, or else its folder, if the library keeps plugins or data there.

        Return "" if neither matches a glob in `places`.
        """
        return next(filter(self.describes, (path, os.path.dirname(path))), "")


class Libraries:
    """The table of special libraries, such as GPU drivers and libc, with lookups by name.

    It holds the entries of policies/libraries.toml and of the user's policy, each as a Family.
    """

    def __init__(self, families: Iterable[Family]) -> None:
        self._families = tuple(families)
        self._answers: dict[tuple[str, LibraryRole], bool] = {}
        self._indices: dict[str, list[int]] = {}
        self._singles: dict[str, Family | None] = {}
        self._runtime_symbols = tuple(glob for each in self._families for glob in each.symbols)

    def extended(self, first: Iterable[Family], last: Iterable[Family]) -> "Libraries":
        """Return a copy with more library entries before and after these. Earlier ones win."""
        return Libraries((*first, *self._families, *last))

    def families_of(self, names: Collection[str]) -> list[Family]:
        """Return the entries of libraries.toml or the policy that cover any of these library names.

        Of two entries that share an environment variable only the first is returned, so a policy's
        entry replaces the built-in one.
        """
        found: list[Family] = []
        indices = {index for name in names for index in self._indices_of(name)}
        for family in (self._families[index] for index in sorted(indices)):
            if not any(set(family.variables) & set(other.variables) for other in found):
                found.append(family)
        return found

    def _indices_of(self, name: str) -> list[int]:
        """Return the positions in `_families` of the entries that cover a library's name."""
        if name not in self._indices:
            self._indices[name] = [n for n, family in enumerate(self._families) if family.has(name)]
        return self._indices[name]

    def families_with_places(self) -> list[Family]:
        """Return the entries that say where a library keeps its plugins or data files."""
        return [family for family in self._families if family.places]

    @cached_property
    def with_folders(self) -> list[Family]:
        """The entries that say in which folder some projects install a library."""
        return [family for family in self._families if family.folder]

    @cached_property
    def with_devices(self) -> list[Family]:
        """The entries that say through which device files a library uses a GPU."""
        return [family for family in self._families if family.devices]

    def has_role(self, name: str, role: LibraryRole) -> bool:
        """Return whether the named library is in the category `role`, such as the GPU drivers."""
        if (name, role) not in self._answers:
            self._answers[name, role] = any(family.has(name) for family in self.with_role(role))
        return self._answers[name, role]

    def names_with(self, role: LibraryRole) -> list[str]:
        """Return the name globs of the libraries in the category `role`, such as the GPU drivers.

        A library that is matched only by a `regex` is left out.
        """
        return [name for family in self.with_role(role) for name in family.match]

    def with_role(self, role: LibraryRole) -> list[Family]:
        """Return the entries of the libraries in the category `role`."""
        return [family for family in self._families if family.role == role]

    def is_preloaded_by_host(self, name: str) -> bool:
        """Return whether a known program always loads this library before any binary needs it.

        Its entry names that program in `loaded-by`. Binaries need no search path to such a library.
        """
        return any(family.has(name) for family in self._families if family.loaded_by)

    def exclusive_runtime(self, name: str) -> Family | None:
        """Return the library's entry if a process should load only one runtime of its kind.

        OpenMP is such a kind. Return None for any other library.
        """
        if name not in self._singles:
            self._singles[name] = next(
                (f for f in self._families if f.single and f.has(name)), None
            )
        return self._singles[name]

    def is_runtime_symbol(self, symbol: str) -> bool:
        """Return whether a symbol belongs to a runtime of which a process should load only one.

        OpenMP is an example. A plugin, such as one of MKL's, may leave such a symbol undefined, and
        take it from whichever runtime is loaded.
        """
        return matches_any(symbol, self._runtime_symbols)

    def is_stub(self, name: str, size: int) -> bool:
        """Return whether a file of this name and size is a link-time stub of the real library.

        It is if its size in bytes is below the `stub-below-bytes` of its entry in libraries.toml or
        the policy.
        """
        return any(size < family.stub_below_bytes and family.has(name) for family in self._families)

    def takes_from_host(self, name: str, symbol: str) -> bool:
        """Return whether the library is known to take `symbol` from the program that loads it.

        The answer comes from `symbols-from-host` in libraries.toml or the policy.
        """
        return any(
            matches_any(symbol, family.symbols_from_host) and family.has(name)
            for family in self._with_symbols_from_host
        )

    @cached_property
    def _with_symbols_from_host(self) -> list[Family]:
        return [family for family in self._families if family.symbols_from_host]

    def built_in_lacks(self, path: str, symbols: Iterable[str]) -> bool:
        """Return whether the operating system's own build of a library lacks any of the symbols.

        `path` is the name or path by which a binary needs the library. The answer comes from
        `not-built-in-symbols` in libraries.toml, so it is False for a library with no such entry.
        """
        globs = [g for n in self._indices_of(path) for g in self._families[n].not_built_in_symbols]
        return bool(globs) and any(matches_any(symbol, globs) for symbol in symbols)

    def projects_defining(self, symbols: Collection[str]) -> list[str]:
        """Return the projects whose `project-symbols` cover any of these symbols."""
        known = (family for family in self._families if family.project_symbols)
        covering = (f for f in known if any(matches_any(s, f.project_symbols) for s in symbols))
        return [project for family in covering for project in family.projects]

    def is_python_lookalike(self, symbol: str) -> bool:
        """Return whether a symbol that is named like Python's C API belongs to another library."""
        return any(matches_any(symbol, family.not_pythons_symbols) for family in self._families)

    @cached_property
    def with_unique_symbols(self) -> list[Family]:
        """The C++ runtimes that list STB_GNU_UNIQUE symbols which two copies must not share."""
        return [family for family in self._families if family.unique_symbols]

    @cached_property
    def dlopen_wrappers(self) -> frozenset[str]:
        """The names of all known library functions that open another library by name."""
        return frozenset(name for family in self._families for name in family.dlopen_wrappers)


@cache
def known_libraries() -> Libraries:
    """Return the special libraries of policies/libraries.toml, without a policy's additions."""
    path = POLICY_DIRECTORY / "libraries.toml"
    return Libraries(
        family_from(table, f"{path}: {name}") for name, table in read_toml(path).items()
    )


def family_from(table: Mapping[str, object], where: str) -> Family:
    """Parse one table that describes a library, as in libraries.toml, checking keys and types.

    `where` starts each error message.
    """
    values: dict[str, Any] = {}
    for key, value in table.items():
        field = key.replace("-", "_")
        if field not in Family._fields:
            keys = [each.replace("_", "-") for each in Family._fields]
            raise UsageError(f"{where}.{key} is an unknown key", suggest(key, keys))
        values[field] = _checked_like(Family._field_defaults[field], value, f"{where}.{key}")
    return Family(**values)


def _checked_like(default: object, value: object, label: str) -> object:
    """Return `value` if it has the type of `default`, or raise UsageError.

    Where `default` is a tuple, a list of strings or a single string is returned as a tuple.
    """
    if isinstance(default, tuple):
        items = value if isinstance(value, list) else [value]
        if all(isinstance(item, str) and item and "\0" not in item for item in items):
            return tuple(items)
    elif type(value) is type(default):
        return value
    wanted = {tuple: "a list of texts", str: "text", bool: "true or false", int: "a whole number"}
    raise UsageError(f"{label} is {value!r}", f"Give {wanted[type(default)]}.")


def require_valid_family(family: Family, where: str) -> None:
    """Raise UsageError if a [libraries.NAME] table in a user's policy is incomplete or invalid."""
    if not family.match and not family.regex:
        raise UsageError(f"{where} names no library", 'Add match = ["libfoo.*"].')
    if family.role not in ("", *LibraryRole):
        raise UsageError(f"{where}.role is {family.role}", f"Choose from {', '.join(LibraryRole)}.")
    try:
        re.compile(family.regex)
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"{where}.regex is not valid: {error}", "Correct it.") from None
    for variable in family.variables:
        if not (variable.isascii() and variable.isidentifier()):
            raise UsageError(f"{where}.variables has {variable!r}", "Give a variable's bare name.")
    if (family.variables or family.needed) and not family.places:
        raise UsageError(f"{where} does not say where the files are", 'Add places = ["*/foo"].')
    _require_valid_devices(family, where)
    if family.folder:
        _require_valid_folder(family, where)
    if family.needed and not family.variables:
        raise UsageError(f"{where} is needed, and has no variable", 'Add variables = ["FOO_DATA"].')


def _require_valid_devices(family: Family, where: str) -> None:
    # A test may write to a device, so nothing else may pass for one.
    for device in family.devices:
        if not device.startswith("/dev/") or ".." in device:
            raise UsageError(f"{where}.devices has {device!r}", "Give a path in /dev.")
    for path in family.device_files:
        if not path.startswith("/"):
            raise UsageError(f"{where}.device-files has {path!r}", "Give an absolute path.")


def _require_valid_folder(family: Family, where: str) -> None:
    if not family.projects or not all(re.fullmatch(PROJECT, name) for name in family.projects):
        remedy = 'Give their whole names, as in projects = ["foo"].'
        raise UsageError(f"{where} does not say which projects have that folder", remedy)
    if re.search(_NOT_A_FOLDER, family.folder):
        remedy = (
            'Give its path below site-packages, such as "foo/lib", or below the prefix, "/lib".'
        )
        raise UsageError(f"{where}.folder is {family.folder!r}", remedy)
