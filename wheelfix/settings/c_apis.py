"""Read policies/c_apis.toml: the projects whose C API modules fetch from a capsule."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from wheelfix.data import POLICY_DIRECTORY
from wheelfix.settings.toml_files import read_toml


class Build(NamedTuple):
    """A kind of build that stops working at some release. The file explains each key."""

    has: Sequence[str]
    lacks: Sequence[str]
    before: str
    built: str
    effect: str
    cure: str
    partly: bool = False


class CApi(NamedTuple):
    """What wheelfix knows of one project's C API. The file explains each key."""

    title: str
    anchor: str
    needs: str
    oldest: Mapping[str, str]
    newest: Mapping[str, str]
    builds: Sequence[Build]


@cache
def c_apis() -> Mapping[str, CApi]:
    """Return the known C APIs, by the normalised names of their projects."""
    tables = read_toml(POLICY_DIRECTORY / "c_apis.toml")
    return {
        project: CApi(**table | {"builds": [Build(**build) for build in table["builds"]]})
        for project, table in tables.items()
    }
