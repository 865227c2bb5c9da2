"""Load policies: a built-in one, with the user's files and project sections laid over it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import field
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from wheelfix.data import POLICY_DIRECTORY
from wheelfix.errors import UsageError
from wheelfix.model.package import Limits
from wheelfix.names import normalise_project, suggest
from wheelfix.settings.libraries import (
    Family,
    Libraries,
    LibraryRole,
    family_from,
    known_libraries,
    require_valid_family,
)
from wheelfix.settings.options import SPECS, Options
from wheelfix.settings.rule_names import defining_modules
from wheelfix.settings.systems import WHEEL_POLICIES
from wheelfix.settings.toml_files import read_toml
from wheelfix.settings.values import (
    EXPLICIT,
    KEYS,
    Values,
    check_values,
    laid_over,
    normalise_key,
    whole_number,
)
from wheelfix.structures import structure

BUILT_IN = (*WHEEL_POLICIES, "conda", "local")


class Outside(StrEnum):
    """What a repair does about a needed library that is not in the package.

    It copies the library in, reaches it where it is through a search path, or requires the package
    to declare it as a dependency.
    """

    COPY = "copy"
    REACH = "reach"
    DECLARE = "declare"


_CHOICES = {
    "tags": (*WHEEL_POLICIES, "local", "none"),
    "outside-libraries": tuple(Outside),
    "search-path-kind": ("rpath", "runpath"),
}
_GLOB_LISTS = ("system-libraries", "driver-libraries", "desktop-libraries")
_BY_CPU = "system-libraries-by-cpu"
_TABLES = ("rules", "page-sizes", "limits")
_UPLOAD_BYTES = "upload-bytes"  # the one key of [limits] that is not a limit on reading
_LEVELS = ("auto", "error", "warning", "note", "off")


@structure()
class Policy:
    """The resolved policy for one package: what its target provides, and how it is repaired."""

    name: str
    tags: str
    outside: Outside
    search_kind: str
    system_libraries: tuple[str, ...]
    libraries: Libraries
    page_sizes: Mapping[str, int]
    rules: Mapping[str, str]  # the severities that are set. Any other rule's is "auto"
    upload_bytes: int  # the size of the largest wheel that the project may upload to its index
    system_libraries_by_cpu: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # The names of the options given on the command line or in the API call. Only these are surely
    # meant for this package: a file or a variable may serve many.
    explicit_options: frozenset[str] = frozenset()

    @property
    def writes_inherited_paths(self) -> bool:
        """Whether a search path that a repair adds also serves indirect dependencies (RPATH)."""
        return self.search_kind == "rpath"


@structure()
class _Layer:
    """The validated settings of one policy file, or of one [projects.NAME] section in it."""

    settings: Mapping[str, Any]
    project: str | None = None


class Settings:
    """A run's option values and policy files, from which each package's settings are derived."""

    def __init__(self, given: Values, defaults: Values | None = None) -> None:
        """The values in `given` override the policy, and those in `defaults` give way to it."""
        self._given, self._defaults = given, defaults or {}
        chosen = given.get("policy")
        self.base, self._layers = _load(chosen, ()) if isinstance(chosen, str) else (None, ())
        self._name = Path(chosen).stem if isinstance(chosen, str) else None

    def _merged(self, default_policy: str, project: str) -> dict[str, Any]:
        """Return the settings for a project, by key.

        The given values override the policy files, which override the defaults.
        """
        layers = self._layers if self.base else (*_load(default_policy, ())[1], *self._layers)
        merged: dict[str, Any] = dict(self._defaults)
        for layer in layers:
            if layer.project is None or fnmatchcase(normalise_project(project), layer.project):
                _merge_into(merged, layer.settings)
        _merge_into(merged, laid_over({}, self._given))
        return merged

    def limits(self, project: str = "") -> Limits:
        """Return the size limits for reading a project's package."""
        limits = self._merged("common", project)["limits"]
        on_reading = limits.keys() - {_UPLOAD_BYTES}
        return Limits(**{key.replace("-", "_"): limits[key] for key in on_reading})

    def wheel_limits(self, wheel: Path) -> Limits:
        """Return the size limits for reading a wheel, whose file name starts with its project."""
        return self.limits(wheel.name.partition("-")[0])

    def options(self, project: str = "", default_policy: str = "common") -> Options:
        """Return the option values for a project, from the given values and the policy.

        `default_policy` is the built-in policy that supplies the base settings. It is ignored if
        --policy names or extends a built-in policy other than "common".
        """
        merged = self._merged(default_policy, project)
        return Options(**{name: merged[name] for name in SPECS if name in merged})

    def policy(self, project: str, default_policy: str) -> Policy:
        """Return the Policy for a project, with its [projects.NAME] sections applied.

        `default_policy` is the built-in policy that supplies the base settings. It is ignored if
        --policy names or extends a built-in policy other than "common".
        """
        merged = self._merged(default_policy, project)
        libraries = _libraries_with(
            merged.get("driver-libraries", ()),
            merged.get("desktop-libraries", ()),
            tuple(merged.get("libraries", {}).values()),
        )
        return Policy(
            name=self._name or default_policy,
            tags=merged["tags"],
            outside=Outside(merged["outside-libraries"]),
            search_kind=merged["search-path-kind"],
            system_libraries=merged["system-libraries"],
            libraries=libraries,
            page_sizes=merged["page-sizes"],
            rules=merged.get("rules", {}),
            upload_bytes=merged["limits"][_UPLOAD_BYTES],
            system_libraries_by_cpu=merged.get(_BY_CPU, {}),
            explicit_options=merged.get(EXPLICIT, frozenset()),
        )


@lru_cache(maxsize=8)
def _libraries_with(
    drivers: tuple[str, ...], desktop: tuple[str, ...], families: tuple[Family, ...]
) -> Libraries:
    """Return the special libraries of libraries.toml, with those that a policy adds.

    `drivers` and `desktop` are the globs of the policy's driver-libraries and desktop-libraries.
    The result is cached, so packages with the same policy share its lookups.
    """
    by_role = Family(drivers, role=LibraryRole.DRIVER), Family(desktop, role=LibraryRole.DESKTOP)
    return known_libraries().extended(families, by_role)


def _merge_into(merged: dict[str, Any], settings: Mapping[str, Any]) -> None:
    """Merge `settings` into `merged`, giving `settings` priority.

    A table is updated one level deep. A list goes before the old one, without duplicates, unless
    its option is marked `replaces`. Any other value replaces the old one.
    """
    for key, value in settings.items():
        if isinstance(value, dict):
            value = merged.get(key, {}) | value
        elif isinstance(value, tuple) and not (key in SPECS and SPECS[key].replaces):
            value = tuple(dict.fromkeys((*value, *merged.get(key, ()))))
        merged[key] = value


def _load(name: str, extended_by: tuple[str, ...]) -> tuple[str | None, Sequence[_Layer]]:
    """Load a policy, by name or path, and all the policies that it extends.

    Return the name of the built-in policy that the chain ends at, and the layers of settings from
    the base up. The name is None if the chain ends at a file or at "common". `extended_by` has the
    files that led here, to detect a cycle.
    """
    if name in (*BUILT_IN, "common"):
        return None if name == "common" else name, _built_in(name)
    if not os.path.isfile(name):
        where = f"{extended_by[-1]}: " if extended_by else ""
        raise UsageError(
            f"{where}there is no policy or policy file named {name}",
            suggest(os.path.basename(name), BUILT_IN) or f"Choose from {', '.join(BUILT_IN)}.",
        )
    if any(os.path.samefile(name, other) for other in extended_by):
        raise UsageError(f"{name} extends itself", "End the chain at a built-in policy.")
    parent, layers = _parse(read_toml(Path(name)), Path(name))
    if parent is None:
        return None, layers
    if parent not in (*BUILT_IN, "common"):
        parent = os.path.join(os.path.dirname(name), parent)
    base, below = _load(parent, (*extended_by, name))
    return base, (*below, *layers)


@cache
def _built_in_document(name: str) -> Mapping[str, Any]:
    return read_toml(POLICY_DIRECTORY / f"{name}.toml")


@cache
def _built_in(name: str) -> Sequence[_Layer]:
    parent, layers = _parse(_built_in_document(name), POLICY_DIRECTORY / f"{name}.toml")
    return (*(_built_in(parent) if parent else ()), *layers)


def _parse(written: Mapping[str, Any], path: Path) -> tuple[str | None, list[_Layer]]:
    """Validate a policy file's TOML, and return its `extends` value or None, and its layers.

    The first layer has the top-level keys, and each [projects.NAME] section makes another.
    """
    document = dict(written)
    parent = document.pop("extends", None)
    if not isinstance(parent, str | None):
        raise UsageError(f"{path}: extends is {parent!r}", f'Write extends = "{BUILT_IN[0]}".')
    projects = _table(document.pop("projects", {}), f"{path}: projects")
    base = path.absolute().parent
    layers = [_Layer(_checked_settings(document, f"{path}: ", base))]
    for project, section in projects.items():
        where = f"{path}: projects.{project}"
        settings = _checked_settings(_table(section, where), f"{where}.", base)
        layers.append(_Layer(settings, normalise_project(project)))
    return parent, layers


def _checked_settings(table: Mapping[str, Any], where: str, base: Path) -> dict[str, Any]:
    """Check the keys of a policy file or of one project section, and return them normalised.

    `where` starts each error message, and relative paths are joined to `base`.
    """
    settings: dict[str, Any] = {}
    options = {}
    for written, value in table.items():
        key, label = normalise_key(written), f"{where}{written}"
        if key in _CHOICES:
            settings[key] = _choice(value, _CHOICES[key], label)
        elif key in _GLOB_LISTS:
            settings[key] = _globs(value, label)
        elif key == _BY_CPU:
            lists = _table(value, label).items()
            settings[key] = {cpu: _globs(names, f"{label}.{cpu}") for cpu, names in lists}
        elif key == "libraries":
            settings[key] = _families(value, label)
        elif key in _TABLES:
            settings[key] = dict(
                _checked_entry(key, *item, label) for item in _table(value, label).items()
            )
        elif key in KEYS and KEYS[key][0].whole_run:
            raise UsageError(f"{label} cannot be set by a policy", "Set it in [tool.wheelfix].")
        elif key in KEYS:
            options[written] = value
        else:
            known = [*_CHOICES, *_GLOB_LISTS, *_TABLES, *KEYS, _BY_CPU]
            known += ["libraries", "extends", "projects"]
            raise UsageError(f"{label} is an unknown key", suggest(key, known))
    return settings | check_values(options, where, base)


def _families(tables: object, where: str) -> dict[str, Family]:
    families = {}
    for name, table in _table(tables, where).items():
        label = f"{where}.{name}"
        families[name] = family_from(_table(table, label), label)
        require_valid_family(families[name], label)
    return families


@cache
def _keys_of(table: str) -> tuple[str, ...]:
    """Return the valid keys of the policy table [rules], [page-sizes] or [limits]."""
    if table == "rules":
        return tuple(defining_modules())
    return tuple(_built_in_document("common")[table])


def _checked_entry(table: str, written: str, value: object, where: str) -> tuple[str, object]:
    """Check one line of [rules], [page-sizes] or [limits], and return its key and value."""
    spellings = {normalise_key(key): key for key in _keys_of(table)}
    key, label = spellings.get(normalise_key(written)), f"{where}.{written}"
    if key is None:
        if normalise_key(written) in (*KEYS, *_CHOICES, *_GLOB_LISTS, "extends"):
            raise UsageError(f"{label} is an unknown key", f"Move it above the [{table}] line.")
        raise UsageError(f"{label} is an unknown key", suggest(written, _keys_of(table)))
    if table == "rules":
        return key, _choice("off" if value is False else value, _LEVELS, label)
    number = whole_number(value, (1, 1 << 62), label)
    if table == "page-sizes" and (number.bit_count() != 1 or not 1 << 12 <= number <= 1 << 21):
        raise UsageError(f"{label} is {number}", "Give a power of two from 4096 to 2097152.")
    return key, number


def _choice(value: object, choices: Sequence[str], label: str) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise UsageError(f"{label} is {value!r}", f"Choose from {', '.join(choices)}.")
    return value.lower()


def _globs(value: object, label: str) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise UsageError(f"{label} is {value!r}", 'Give a list of names, such as ["libfoo.*"].')
    return tuple(map(str, items))


def _table(value: object, label: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{label} is {value!r}", "Write it as a [table].")
    return value
