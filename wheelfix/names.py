"""Conventions for the names of libraries and projects that hold on every system."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from fnmatch import translate
from functools import cache, cached_property

from wheelfix.patterns import lazy_pattern

_HASHES = lazy_pattern(r"(?:-[0-9a-f]{8})+(?=\.|$)")
_WILDCARD = lazy_pattern(r"[*?[]")


def with_hash(file_name: str, digest: str) -> str:
    stem, dot, rest = file_name.partition(".")
    return f"{stem}-{digest[:8]}{dot}{rest}"


def without_hashes(file_name: str) -> str:
    return _HASHES.sub("", file_name)


@cache
def family(file_name: str) -> str:
    """The stem that sibling libraries share: libcudnn, for libcudnn_adv.so.9."""
    return re.split(r"[-_.]", posixpath.basename(file_name), maxsplit=1)[0]


def matches_any(name: str, globs: Sequence[str]) -> bool:
    return bool(globs) and _globs(tuple(globs)).match(name)


class _Globs:
    """Compiling a pattern costs as much as a thousand comparisons, and most names need none."""

    def __init__(self, globs: Iterable[str]) -> None:
        self._plain: set[str] = set()
        starts, self._others = [], []
        for glob in globs:
            start, *rest = _WILDCARD.split(glob, maxsplit=1)
            if not rest:
                self._plain.add(glob)
            elif glob == f"{start}*":
                starts.append(start)
            else:
                self._others.append(glob)
        self._starts = tuple(starts)
        self._starts_of_others = tuple(_WILDCARD.split(glob)[0] for glob in self._others)

    def match(self, name: str) -> bool:
        if name in self._plain or name.startswith(self._starts):
            return True
        return name.startswith(self._starts_of_others) and bool(self._pattern.match(name))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(translate, self._others)))


_globs = cache(_Globs)


def normalise_project(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def module_spelling(project: str) -> str:
    """A project's name as part of a module's."""
    return normalise_project(project).replace("-", "_")


def requirement_name(requirement: str) -> str:
    """The normalised project of a Requires-Dist value or a conda match spec."""
    name = re.match(r"\s*(?:\S+::)?([\w.-]*)", requirement)
    return normalise_project(name[1]) if name else ""


@cache
def version_key(text: str) -> tuple[int, ...]:
    return tuple(int(number[:9]) for number in re.findall(r"\d+", text))


def suggest(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(known), n=1, cutoff=0.4)
    return f"Did you mean {nearest[0]}?" if nearest else ""


def listing(names: Iterable[str], most: int = 5) -> str:
    """Names for a message: "a", "a and b", "a, b and 7 more"."""
    shown = list(dict.fromkeys(names))
    if len(shown) > most + 1:
        shown[most:] = [f"{len(shown) - most} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def dotted(version: Iterable[int]) -> str:
    return ".".join(map(str, version))


def lower_bound(match_specs: Iterable[str], package: str) -> tuple[int, ...]:
    """The highest minimum that conda match specs put on a package; empty if they put none."""
    pattern = re.compile(rf"{re.escape(package)}(?:\s+(?:.*?>=?|=*)|.*?>=?|=+)\s*(\d[\d.]*)")
    bounds = (pattern.match(spec) for spec in match_specs)
    return max((version_key(bound[1]) for bound in bounds if bound), default=())


def is_in_tests(path: str) -> bool:
    """Whether a file is in a package's own tests, which its users do not run."""
    return "/test/" in path or "/tests/" in path
