"""Choose which release of each project would be installed with a wheel, for --together."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from wheelfix.names import requirement_name


class Release(NamedTuple):
    """One wheel's project, version and requirements, for choosing among a project's versions."""

    project: str  # normalised
    version: str
    requirements: Sequence[str]
    path: Path = Path()


def choose_releases(subject: Release, offered: Mapping[str, Sequence[Release]]) -> list[Release]:
    """Choose one offered release of each project, to be installed with `subject`.

    The choice is greedy, one project at a time. It prefers the releases that conflict least with
    `subject` and the earlier choices, then final releases, and then the newest.
    """
    chosen, left = [subject], dict(offered)
    while left:
        releases = left.pop(_next_project(chosen, left))
        chosen.append(max(releases, key=lambda release: _preference(release, chosen)))
    return chosen[1:]


def _next_project(chosen: Sequence[Release], left: Mapping[str, Sequence[Release]]) -> str:
    """Return the name of the project in `left` whose release should be chosen next.

    Projects with a single release come first, and then those that a chosen release requires. Within
    a rank, a project comes later if one of those required projects may in turn require it, since
    choosing that project's release may restrict its versions.
    """
    if sole := [name for name, releases in left.items() if len(releases) == 1]:
        return min(sole)
    required = _required_by(chosen)
    narrowed = _required_by(release for name in required & left.keys() for release in left[name])
    return min(left, key=lambda name: (name not in required, name in narrowed, name))


def _required_by(releases: Iterable[Release]) -> set[str]:
    return {requirement_name(text) for release in releases for text in release.requirements}


def _preference(release: Release, chosen: Sequence[Release]) -> tuple[object, ...]:
    """Return a sort key that ranks releases by fewest conflicts, then final, then newest.

    The best release has the highest key. Conflicts with the wheel being judged, `chosen[0]`, count
    before conflicts with the other chosen releases. In each group, a requirement with an
    environment marker weighs less, since it may be for another Python.
    """
    faults = []
    for others in (chosen[:1], chosen[1:]):
        unmet = [r for other in others for r in (*_unmet(other, release), *_unmet(release, other))]
        faults += [sum(not requirement.marker for requirement in unmet), len(unmet)]
    version = _parsed(release.version)
    return [-count for count in faults], not version.is_prerelease, version, release.path.name


def _unmet(user: Release, release: Release) -> Iterator[Requirement]:
    """Yield each requirement of `user` on `release`'s project that `release`'s version fails."""
    for text in user.requirements:
        if requirement_name(text) != release.project:
            continue
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue
        if not requirement.specifier.contains(_parsed(release.version), prereleases=True):
            yield requirement


def _parsed(version: str) -> Version:
    try:
        return Version(version)
    except InvalidVersion:
        return Version("0")
