"""Read the allow lists of a conda-build or rattler-build recipe.

They name the missing libraries and the search paths that the builder is to accept, as
missing_dso_whitelist does. A recipe that cannot be read gives empty lists.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from wheelfix.archives.conda.info import RENDERED_META, RENDERED_RECIPE
from wheelfix.errors import if_readable
from wheelfix.host.source import read_file

_MISSING_KEYS = ("missing_dso_whitelist", "missing_dso_allowlist")
_SEARCH_PATH_KEYS = ("runpath_whitelist", "rpath_allowlist")


class AllowLists(NamedTuple):
    """The globs of the missing libraries and of the search paths that a recipe allows."""

    missing: tuple[str, ...] = ()
    search_paths: tuple[str, ...] = ()


def packaged_allow_lists(info_files: Mapping[str, bytes]) -> AllowLists:
    """Return the missing libraries and search paths that the recipe in a package's info/ allows.

    conda-build and rattler-build both store the recipe there, rendered for this one package.
    """
    name, key = (
        (RENDERED_RECIPE, "recipe") if RENDERED_RECIPE in info_files else (RENDERED_META, "build")
    )
    text = info_files.get(name, b"").decode("utf-8", "replace")
    # Parse only that section. The rest can list every resolved dependency, and is far slower.
    section = re.search(rf"^{key}:.*\n(?:(?:[ #].*|\r?)\n)*", f"{text}\n", re.MULTILINE)
    if section is None:
        return AllowLists()
    return _parse_allow_lists(
        section[0].partition("\n")[2] if key == "recipe" else section[0], "", ""
    )


def source_allow_lists(directory: Path, package: str, subdir: str) -> AllowLists:
    """Return the missing libraries and search paths that a source recipe allows for a package.

    `directory` holds recipe.yaml or meta.yaml, and `package` picks one of its outputs. Jinja is not
    run: only constants are filled in, and platform selectors are evaluated for `subdir`.
    """
    for name in ("recipe.yaml", "meta.yaml"):
        with if_readable():
            text = read_file(directory / name).decode("utf-8", "replace")
            return _parse_allow_lists("\n".join(text.splitlines()), package, subdir)
    return AllowLists()


def _parse_allow_lists(text: str, package: str, subdir: str) -> AllowLists:
    if not any(key in text for key in (*_MISSING_KEYS, *_SEARCH_PATH_KEYS)):
        return AllowLists()
    # Few recipes have such a list, and the YAML parser is slow to import.
    from wheelfix.archives.conda.recipe_yaml import Recipe

    recipe = Recipe(text, subdir)
    return AllowLists(
        recipe.build_list(package, _MISSING_KEYS), recipe.build_list(package, _SEARCH_PATH_KEYS)
    )
