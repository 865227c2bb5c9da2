"""Read the lists in policies/symbols of the symbols that Python and system libraries define.

They make a verdict the same on every host. scripts/generate-symbols and generate-macos-symbols
write the lists, and describe their lines.
"""

import re
from collections.abc import Collection, Mapping
from functools import cache

from wheelfix.data import POLICY_DIRECTORY
from wheelfix.settings.libraries import known_libraries

DIRECTORY = POLICY_DIRECTORY / "symbols"
NOWHERE = "none"  # in place of a version, where the symbol does not exist for a CPU
# The versions that the list of Python's symbols covers. A t marks a free-threaded build.
PYTHONS = (*(f"3.{minor}" for minor in range(8, 16)), "3.13t", "3.14t")
# An extension module's init function is named like Python's C API, but is no part of it.
_INITIALISERS = ("PyInit_", "PyModExport_", "_PyInit_", "_PyModExport_")
_OTHER_PYTHONS_PREFIX = r"_?HPy|_?pypy_|Graal"


@cache
def symbol_list(name: str) -> Mapping[str, str] | None:
    """Read policies/symbols/NAME.txt, and map each symbol to the rest of its line.

    For example, "strlcpy" maps to "GLIBC_2.38". Return None if there is no such file.
    """
    path = DIRECTORY / f"{name}.txt"
    if "/" in name or not path.is_file():
        return None
    lines = path.read_text().splitlines()
    return dict(line.partition(" ")[::2] for line in lines if not line.startswith("#"))


@cache
def symbol_fields(rest_of_line: str) -> dict[str, str]:
    """Parse the KEY=VALUE words of a symbol's line. A word with no key is stored under ""."""
    return dict(word.rpartition("=")[::2] for word in rest_of_line.split())


def python_api_symbols() -> Mapping[str, str]:
    """Map each symbol of Python's C API to a string such as "3.8,3.9 stable=3.10".

    That gives the Pythons which lack the symbol, and when it joined the stable ABI.
    """
    return symbol_list("python") or {}


def looks_like_python_api(symbol: str) -> bool:
    """Return whether a symbol starts with Py or _Py, as those of Python's C API do.

    A module's PyInit_ function does not count, nor does a symbol known to be another library's.
    """
    is_alike = symbol.startswith(("Py", "_Py")) and not symbol.startswith(_INITIALISERS)
    return is_alike and not known_libraries().is_python_lookalike(symbol)


def may_be_pythons(symbol: str, interpreters: Collection[str]) -> bool:
    """May the symbol come from a Python whose exports wheelfix has no list of, such as PyPy?

    It may if its name looks like a Python's, unless all the wheel's tags are for listed CPythons.
    """
    if interpreters and all(map(_is_listed, interpreters)):
        return False
    return looks_like_python_api(symbol) or bool(re.match(_OTHER_PYTHONS_PREFIX, symbol))


def _is_listed(interpreter: str) -> bool:
    exact = re.fullmatch(r"cp3\d+-cp3(\d+t?)", interpreter)
    return bool(exact and f"3.{exact[1]}" in PYTHONS)
