"""The Pythons that a wheel's tags admit."""

import re
from collections.abc import Iterator
from typing import NamedTuple

CPYTHON, PYPY, GRAALPY = "cp", "pypy", "graalpy"
OLDEST, NEWEST = 8, 15  # the minor versions that a tag with no bound is judged for
OLDEST_MAINTAINED, FIRST_FREE_THREADED = 11, 13
_FIRST_KNOWN, _FIRST_WITH_ABI3T = 5, 15
_OF_ONE_ABI = r"[a-z]+3(?P<minor>\d\d?)-(?P<abi>(?P<implementation>cp|pypy|graalpy)\w+)"
_OF_A_RANGE = r"(?P<implementation>cp|py)3(?P<minor>\d\d?)?-(?P<abi>abi3t?|none)"


class Python(NamedTuple):
    """One build of Python 3, as far as it decides which extension modules it can import."""

    minor: int
    abi: str  # its own ABI tag, such as cp313t or pypy310_pp73
    implementation: str = CPYTHON

    @property
    def flags(self) -> str:
        """CPython's ABI flags: t if it is free-threaded, d for a debug build, m before 3.8."""
        return self.abi.removeprefix(f"cp3{self.minor}") if self.implementation == CPYTHON else ""

    @property
    def version(self) -> str:
        """The version as the list of Python's symbols spells it, such as "3.13t"."""
        return f"3.{self.minor}{'t' if 't' in self.flags else ''}"

    @property
    def knows_abi3t(self) -> bool:
        """Whether it has the stable ABI for free threading, and PEP 793's PyModExport_."""
        return self.minor >= _FIRST_WITH_ABI3T

    def __str__(self) -> str:
        name = {PYPY: "PyPy", GRAALPY: "GraalPy"}.get(self.implementation, "Python")
        return f"{name} {self.version}"


def admitted_by(interpreter: str) -> Iterator[Python]:
    """Yield the Pythons that install a wheel with these tags, such as cp39-abi3, oldest first.

    One version after NEWEST stands for all that are to come. `none` is taken to mean CPython with
    the GIL. Nothing is yielded for tags that wheelfix does not know.
    """
    if one := re.fullmatch(_OF_ONE_ABI, interpreter):
        # A compressed set of tags also spells pairs that no Python has, such as cp310-cp311.
        is_real = one["implementation"] != CPYTHON or one["abi"].startswith(f"cp3{one['minor']}")
        if is_real and int(one["minor"]) >= _FIRST_KNOWN:
            yield Python(int(one["minor"]), one["abi"], one["implementation"])
    elif many := re.fullmatch(_OF_A_RANGE, interpreter):
        first = int(many["minor"] or OLDEST)
        if (many["implementation"], many["abi"]) == (CPYTHON, "none"):
            yield from [_cpython(first)] if first >= _FIRST_KNOWN else []
            return
        is_threaded = many["abi"] == "abi3t"
        first = max(first, _FIRST_WITH_ABI3T if is_threaded else OLDEST)
        for minor in range(first, max(first, NEWEST + 1) + 1):
            yield _cpython(minor, "t" if is_threaded else "")


def _cpython(minor: int, flags: str = "") -> Python:
    return Python(minor, f"cp3{minor}{flags}{'m' if minor < 8 else ''}")
