"""policies/symbols: what Python and the system's libraries define, the same on every host.

scripts/generate-symbols writes the lists, and describes their lines.
"""

from collections.abc import Mapping
from functools import cache

from wheelfix.data import POLICY_DIRECTORY
from wheelfix.patterns import lazy_pattern
from wheelfix.settings.libraries import known_libraries

DIRECTORY = POLICY_DIRECTORY / "symbols"
NOWHERE = "none"  # in place of a version
# Those that the list of Python's symbols covers. A t marks a free-threaded build.
PYTHONS = (*(f"3.{minor}" for minor in range(8, 16)), "3.13t", "3.14t")

# A module's own initialiser looks like Python's API, and is not.
_LIKE_PYTHON = lazy_pattern(r"_?Py(?!Init_|ModExport_)")


@cache
def symbol_list(name: str) -> Mapping[str, str] | None:
    """Each symbol, with the rest of its line."""
    path = DIRECTORY / f"{name}.txt"
    if "/" in name or not path.is_file():
        return None
    return dict(line.partition(" ")[::2] for line in path.read_text().splitlines())


@cache
def fields(rest_of_line: str) -> dict[str, str]:
    """The value that has no key is under the empty one."""
    return dict(word.rpartition("=")[::2] for word in rest_of_line.split())


def pythons_symbols() -> Mapping[str, str]:
    return symbol_list("python") or {}


def looks_like_pythons(symbol: str) -> bool:
    is_alike = bool(_LIKE_PYTHON.match(symbol))
    return is_alike and not known_libraries().only_looks_like_pythons(symbol)
