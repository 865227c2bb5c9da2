"""Find the one Python version, if any, that a conda package's requirements pin it to."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

_FIRST_FREE_THREADED = 13
_PYTHONS = [(minor, "") for minor in range(100)]
_PYTHONS += [(minor, "t") for minor in range(_FIRST_FREE_THREADED, 100)]
# conda-forge's metapackages that require the GIL build ("") or the free-threaded build ("t").
_CHOOSERS = {"python-gil": "", "_python_abi3_support": "", "python-freethreading": "t"}
_SPEC = r"(?:python|python_abi|cpython)(?=[ =<>!~]) ?([\w.*,|=<>!~]*?[\w*])(?:[ =]([\w*]+))?"
_CLAUSE = r"([=<>!~]*)(\d{1,9}(?:\.\d{1,9})*)([\w.*]*)"


def only_python(depends: Iterable[str]) -> str:
    """Return the Python version, such as "3.12" or "3.13t", if `depends` admits exactly one.

    Return "" otherwise. A requirement that cannot be parsed is taken to admit every version.
    """
    admitted = _PYTHONS
    for text in depends:
        name = re.split("[ =<>!~]", text)[0]
        if name in _CHOOSERS:
            admitted = [(minor, t) for minor, t in admitted if t == _CHOOSERS[name]]
        elif spec := re.fullmatch(_SPEC, re.sub(r"(?<=[,|=<>]) +| +(?=[,|])", "", text)):
            admitted = [
                (minor, t)
                for minor, t in admitted
                if _has_version(spec[1], minor) and _has_build(spec[2] or "", f"cp3{minor}{t}")
            ]
    return f"3.{admitted[0][0]}{admitted[0][1]}" if len(admitted) == 1 else ""


def _has_build(pattern: str, abi: str) -> bool:
    """Does a match spec's build string, such as *_cp313t, admit the ABI tag `abi`?

    A pattern that does not end in an ABI tag admits every one.
    """
    tag = re.search(r"cp3\d+[t*]*$", pattern)
    return not tag or fnmatchcase(abi, tag[0])


def _has_version(spec: str, minor: int) -> bool:
    """Does the version part of a match spec admit any release of Python 3.`minor`?"""
    choices = (choice.split(",") for choice in spec.split("|"))
    return any(all(_may_meet(clause, minor) for clause in choice) for choice in choices)


def _may_meet(clause: str, minor: int) -> bool:
    """Does any release of Python 3.`minor` meet one version clause, such as >=3.9?"""
    if not (found := re.fullmatch(_CLAUSE, clause)):
        return True
    operator, bound = found[1], tuple(map(int, found[2].split(".")))
    version = (3, minor)
    is_within = version[: len(bound)] == bound[:2]
    if operator in (">", ">=") or (operator == "~=" and len(bound) < 3):
        return version >= bound[:2]
    if operator == "<":
        return (*version, 0) < (*bound, 0, 0)[:3]
    if operator == "<=":
        return version <= bound[:2] or is_within
    if operator == "!=":
        return not (is_within and len(bound) < 3 and "*" in found[3])
    return is_within or operator not in ("", "=", "==", "~=")
