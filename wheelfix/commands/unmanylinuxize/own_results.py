"""Recognise the results of an earlier unmanylinuxize among the wheels that pip downloads.

pip prefers them to the originals wherever it sees them, and they must not be converted again.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from wheelfix.archives.wheel.outline import Outline
from wheelfix.names import normalise_project
from wheelfix.planning.metadata import has_label
from wheelfix.settings.policy import Settings


class SiteResult(NamedTuple):
    """The project and version of a wheel that an earlier unmanylinuxize run produced."""

    project: str
    version: str

    @property
    def exclusion(self) -> str:
        """The pip constraint that excludes this version, such as "numpy!=2.4.6+local".

        If the version has no local label, the constraint excludes the unconverted wheel too. That
        loses nothing: pip is told to prefer portable tags, so it would have picked that wheel if it
        had seen one.
        """
        return f"{self.project}!={self.version}"


def results_among(wheels: Sequence[Outline], settings: Settings) -> set[SiteResult]:
    """Return the project and version of each of `wheels` that unmanylinuxize itself produced."""
    # A converted pure wheel has no wheelfix.json. It is recognised by having the same local version
    # label as a wheel whose wheelfix.json records the local policy.
    labels = {_label(wheel) for wheel in wheels if _was_made_for_a_site(wheel)}
    results = set()
    for wheel in wheels:
        options = settings.options(wheel.project)
        if _label(wheel):
            is_result = has_label(wheel.version, options) or _label(wheel) in labels
        else:
            # If --local-version is set, every converted wheel has a label. One with none was then
            # built from source by the site, and still has to be converted.
            is_result = _was_made_for_a_site(wheel) and not options.local_version
        if is_result:
            results.add(SiteResult(wheel.project, wheel.version))
    return results


def results_that_failed_a_hash(complaint: str, settings: Settings) -> set[SiteResult]:
    """Return the wheels made by unmanylinuxize that pip's error text says have the wrong hash.

    They are recognised by the local version label. pip stops at the first mismatch, so if that
    wheel is in a local folder, the other converted wheels there are returned too. The set is empty
    for any other error.
    """
    if "HASHES" not in complaint:
        return set()
    files: list[Path] = []
    for scheme, location in re.findall(r" from (\w+)://(\S+\.whl)", complaint):
        file = Path(unquote(location))
        files += file.parent.glob("*.whl") if scheme == "file" else [file]
    results = set()
    for file in files:
        project, _, rest = file.name.partition("-")
        results.add(SiteResult(normalise_project(project), rest.partition("-")[0]))
    return {each for each in results if has_label(each.version, settings.options(each.project))}


def _label(wheel: Outline) -> str:
    """Return the local label of a wheel's version: the part after "+", or ""."""
    return wheel.version.partition("+")[2]


def _was_made_for_a_site(wheel: Outline) -> bool:
    return wheel.record.policy == "local"
