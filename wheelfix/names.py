"""Conventions for the names of libraries and projects that hold on every system."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from fnmatch import translate
from functools import cache

_HASHES = re.compile(r"(?:-[0-9a-f]{8})+(?=\.|$)")
_WILDCARD = re.compile(r"[*?[]")


def with_hash(file_name: str, digest: str) -> str:
    stem, dot, rest = file_name.partition(".")
    return f"{stem}-{digest[:8]}{dot}{rest}"


def without_hashes(file_name: str) -> str:
    return _HASHES.sub("", file_name)


def family(file_name: str) -> str:
    """The stem that sibling libraries share: libcudnn, for libcudnn_adv.so.9."""
    return re.split(r"[-_.]", posixpath.basename(file_name), maxsplit=1)[0]


def matches_any(name: str, globs: Sequence[str]) -> bool:
    if not globs:
        return False
    plain, pattern = _any_of(tuple(globs))
    return name in plain or bool(pattern and pattern.match(name))


@cache
def _any_of(globs: tuple[str, ...]) -> tuple[frozenset[str], re.Pattern[str] | None]:
    """Plain names are kept apart, since a pattern of hundreds is slow to compile."""
    plain = frozenset(glob for glob in globs if not _WILDCARD.search(glob))
    patterns = [translate(glob) for glob in globs if glob not in plain]
    return plain, re.compile("|".join(patterns)) if patterns else None


def normalise_project(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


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
