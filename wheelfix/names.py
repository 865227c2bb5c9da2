"""Helpers for library names, project names, globs and versions that hold on every system."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from fnmatch import translate
from functools import cache, cached_property

PROJECT = r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?"  # a valid name of a project
_HASHES = r"(?:-[0-9a-f]{8})+(?=\.|$)"
_WILDCARD = r"[*?[]"


def with_hash(file_name: str, digest: str) -> str:
    """Return the name with 8 digits of `digest` before its first dot, as libz-1a2b3c4d.so.1."""
    stem, dot, rest = file_name.partition(".")
    return f"{stem}-{digest[:8]}{dot}{rest}"


def without_hashes(file_name: str) -> str:
    """Return the name without the 8-digit hashes that repair tools add to vendored libraries."""
    return re.sub(_HASHES, "", file_name) if "-" in file_name else file_name


def is_hashed(file_name: str) -> bool:
    """Return whether a library's name has a repair tool's hash, as libz-1a2b3c4d.so.1 does."""
    return without_hashes(file_name) != file_name


@cache
def family(file_name: str) -> str:
    """Return a file's name up to its first "-", "_" or ".": libcudnn, for libcudnn_adv.so.9."""
    return re.split(r"[-_.]", posixpath.basename(file_name), maxsplit=1)[0]


def matches_any(name: str, globs: Sequence[str]) -> bool:
    """Return whether `name` matches any of the shell-style globs. Case matters."""
    return bool(globs) and _globs(tuple(globs)).match(name)


class _Globs:
    """A set of globs that matches by equality or prefix where it can, and by a regex otherwise.

    Compiling a regex costs as much as a thousand comparisons, and most names need none.
    """

    def __init__(self, globs: Iterable[str]) -> None:
        self._plain: set[str] = set()
        starts, self._others, starts_of_others = [], [], []
        wildcard = re.compile(_WILDCARD)
        for glob in globs:
            start, *rest = wildcard.split(glob, maxsplit=1)
            if not rest:
                self._plain.add(glob)
            elif glob == f"{start}*":
                starts.append(start)
            else:
                self._others.append(glob)
                starts_of_others.append(start)
        self._starts, self._starts_of_others = tuple(starts), tuple(starts_of_others)

    def match(self, name: str) -> bool:
        """Return whether `name` matches any of the globs."""
        if name in self._plain or name.startswith(self._starts):
            return True
        return name.startswith(self._starts_of_others) and bool(self._pattern.match(name))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(translate, self._others)))


_globs = cache(_Globs)


def normalise_project(name: str) -> str:
    """Return a project's name in the canonical form of PEP 503: lower case, with hyphens."""
    return re.sub(r"[-_.]+", "-", name).lower()


def are_siblings(project: str, other: str) -> bool:
    """Return whether two projects' names suggest parts of one product, as foo and foo-libs do."""
    ours, theirs = (re.sub(r"^py(thon)?3?-", "", normalise_project(p)) for p in (project, other))
    word = ours.partition("-")[0]
    is_alike = theirs.partition("-")[0] in (word, f"{word}libs")
    return is_alike and ours != theirs and not theirs.endswith(("-data", "-stubs"))


def module_spelling(project: str) -> str:
    """Return a project's normalised name with underscores, for use in a module's name."""
    return normalise_project(project).replace("-", "_")


def with_parents(module: str) -> list[str]:
    """Return the packages above a module, and then the module: a, a.b and a.b.c for a.b.c."""
    parts = module.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def absolute_module(written: str, package: str) -> str:
    """Return the full name of a module that a file of `package` imports, as ..a.b or as a.b."""
    name = written.lstrip(".")
    if name == written:
        return name
    start = package.rsplit(".", len(written) - len(name) - 1)[0]
    return f"{start}.{name}".strip(".")


def requirement_name(requirement: str) -> str:
    """Return the normalised project name in a Requires-Dist value or a conda match spec."""
    name = re.match(r"\s*(?:\S+::)?([\w.-]*)", requirement)
    return normalise_project(name[1]) if name else ""


@cache
def version_key(text: str) -> tuple[int, ...]:
    """Return the numbers in a version string as a tuple, for comparing and sorting."""
    return tuple(int(number[:9]) for number in re.findall(r"\d+", text))


def suggest(word: str, known: Iterable[str]) -> str:
    """Return "Did you mean X?" for the known word nearest to `word`, or "" if none is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(known), n=1, cutoff=0.4)
    return f"Did you mean {nearest[0]}?" if nearest else ""


def listing(names: Iterable[str], most: int = 5) -> str:
    """Join names for a message, without repeats: "a", "a and b", or "a, b and 7 more".

    The names after the first `most` are only counted, unless there is just one of them.
    """
    shown = list(dict.fromkeys(names))
    if len(shown) > most + 1:
        shown[most:] = [f"{len(shown) - most} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def size(count: int) -> str:
    """Format a number of bytes in decimal units, such as "1.2 MB"."""
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if abs(count) >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def dotted(version: Iterable[int]) -> str:
    """Join the numbers of a version with dots: (2, 17) gives "2.17"."""
    return ".".join(map(str, version))


def lower_bound(match_specs: Iterable[str], package: str) -> tuple[int, ...]:
    """Return the highest minimum version that conda match specs ask of `package`, or ().

    For example, "python >=3.9" gives (3, 9) for "python".
    """
    pattern = re.compile(rf"{re.escape(package)}(?:\s+(?:.*?>=?|=*)|.*?>=?|=+)\s*(\d[\d.]*)")
    bounds = (pattern.match(spec) for spec in match_specs)
    return max((version_key(bound[1]) for bound in bounds if bound), default=())


def is_in_tests(path: str) -> bool:
    """Return whether a path is under a test/ or tests/ folder, which users do not run."""
    return "/test/" in path or "/tests/" in path
