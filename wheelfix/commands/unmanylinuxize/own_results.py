"""Tell the site's own results among what pip takes. It prefers them wherever it sees them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from wheelfix.archives.wheel.outline import Outline
from wheelfix.names import normalise_project
from wheelfix.planning.metadata import has_label
from wheelfix.settings.policy import Settings


class Release(NamedTuple):
    project: str
    version: str

    @property
    def exclusion(self) -> str:
        """As a constraint. It leaves the original, unless the result has no label.

        But then pip had no original of that version, since it is told to prefer their tags.
        """
        return f"{self.project}!={self.version}"


def results_among(wheels: Sequence[Outline], settings: Settings) -> set[Release]:
    # A pure wheel has no record. One from a run with another label is known by its neighbours.
    labels = {_label(wheel) for wheel in wheels if _was_made_for_a_site(wheel)}
    results = set()
    for wheel in wheels:
        options = settings.options(wheel.project)
        if _label(wheel):
            is_result = has_label(wheel.version, options) or _label(wheel) in labels
        else:
            # Where results have labels, this is a wheel that the site built from source.
            is_result = _was_made_for_a_site(wheel) and not options.local_version
        if is_result:
            results.add(Release(wheel.project, wheel.version))
    return results


def results_that_failed_a_hash(complaint: str, settings: Settings) -> set[Release]:
    """pip stops at the first, so those in the same folder are named too."""
    if "HASHES" not in complaint:
        return set()
    files: list[Path] = []
    for scheme, location in re.findall(r" from (\w+)://(\S+\.whl)", complaint):
        file = Path(unquote(location))
        files += file.parent.glob("*.whl") if scheme == "file" else [file]
    releases = set()
    for file in files:
        project, _, rest = file.name.partition("-")
        releases.add(Release(normalise_project(project), rest.partition("-")[0]))
    return {each for each in releases if has_label(each.version, settings.options(each.project))}


def _label(wheel: Outline) -> str:
    return wheel.version.partition("+")[2]


def _was_made_for_a_site(wheel: Outline) -> bool:
    return wheel.record.policy == "local"
