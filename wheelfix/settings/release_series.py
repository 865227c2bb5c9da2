"""Which release series, such as 2.13, a requirement admits, and narrowing it to some of them."""

import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelfix.names import dotted, version_key

_FAR = 9999  # a number that no release reaches


def applicable(text: str, markers: Mapping[str, str], extras: Sequence[str]) -> Requirement | None:
    """Parse a requirement, and return it if it applies with no extra or with one of `extras`.

    `markers` describes the user's machine. Return None for a requirement that is not valid.
    """
    with suppress(InvalidRequirement, ValueError, KeyError):
        requirement = Requirement(text)
        marker = requirement.marker
        if not marker or any(marker.evaluate({**markers, "extra": e}) for e in ("", *extras)):
            return requirement
    return None


def python_for(interpreters: Sequence[str], requires_python: str) -> str:
    """Return a version of Python, such as "3.11", that can install a wheel with these tags.

    Where there are several, it is the one that runs wheelfix, or else the oldest.
    """
    tags = (re.fullmatch(r"[a-z]+3(\d+)-(\w+)", each) for each in interpreters)
    minors = {int(tag[1]): tag[2] for tag in tags if tag}
    own = sys.version_info.minor
    if minors and not {"abi3", "none"} & set(minors.values()):
        return f"3.{own if own in minors else min(minors)}"
    oldest = min(minors, default=0)
    try:
        allowed = SpecifierSet(requires_python)
    except InvalidSpecifier:
        allowed = SpecifierSet()  # pip ignores it too
    choices = (minor for minor in (own, *range(8, 99)) if minor >= oldest)
    return f"3.{next((minor for minor in choices if f'3.{minor}.99' in allowed), own)}"


def series_of(version: str, parts: int = 2) -> str:
    """Return the first numbers of a version: "2.13" for 2.13.0+cpu, or "2" with one part."""
    release = re.split(r"(?<=\d)[^\d.]|\.\D", version.rpartition("!")[2])[0]
    return dotted((*version_key(release), 0, 0)[:parts])


def admits(versions: SpecifierSet, series: str) -> bool:
    """Return whether the specifiers admit any release of a series, such as "2.13" or "27"."""
    start, parts = version_key(series), series.count(".") + 1
    probes = [series, f"{series}.{_FAR}"]
    for clause in versions:
        named = clause.version.removesuffix(".*")
        if version_key(series_of(named, parts)) == start:
            probes += [named, f"{series_of(named, max(parts, named.count('.') + 1))}.1"]
    return any(contains(versions, probe) for probe in probes)


def contains(versions: SpecifierSet, version: str) -> bool:
    """Return whether the specifiers admit a version, even a pre-release."""
    with suppress(ValueError):  # what follows === need not be a version
        return versions.contains(version, prereleases=True)
    return False


def admitted(versions: SpecifierSet, known: Sequence[str]) -> list[str]:
    """Return the known series that the specifiers admit, the oldest first.

    If they admit only releases that are newer or older than all, the nearest stands for those.
    """
    if found := [series for series in known if admits(versions, series)]:
        return found
    named = [version_key(series_of(clause.version)) for clause in versions]
    is_older = bool(known) and all(each <= version_key(known[0]) for each in named)
    return list(known[:1] if is_older else known[-1:])


def admits_several(versions: SpecifierSet, parts: int) -> bool:
    """Return whether the specifiers admit more than one series of `parts` numbers."""
    probes = {"0", str(_FAR)}
    for clause in versions:
        *start, last = version_key(series_of(clause.version, parts))
        probes |= {dotted((*start, max(last + step, 0))) for step in (-1, 0, 1)}
        if start and not last:
            probes.add(dotted((max(start[0] - 1, 0), _FAR)))
    series = {series_of(probe, parts) for probe in probes}
    return sum(admits(versions, each) for each in series) > 1


def narrowed(requirement: Requirement, first: str, last: str | None) -> str:
    """Return a requirement that admits only the series from `first` to `last`, or to the newest.

    Its extras and marker stay, and so does each specifier that rules out a part of that range.
    """
    if first == last:
        bounds = [f"=={first}.*"]
    elif last:
        *start, end = version_key(last)
        bounds = [f">={first}", f"<{dotted((*start, end + 1))}"]
    else:
        bounds = [f">={first}"]
    inside = SpecifierSet(",".join(bounds))
    ends = first, f"{last or _FAR}.{_FAR}"

    def still_matters(clause: str, version: str) -> bool:
        probes = (*ends, *filter(inside.__contains__, [version.removesuffix(".*")]))
        return not all(contains(SpecifierSet(clause), probe) for probe in probes)

    kept = [str(c) for c in requirement.specifier if still_matters(str(c), c.version)]
    result = Requirement(str(requirement))
    result.specifier = SpecifierSet(",".join({*bounds, *kept}))
    return str(result)
