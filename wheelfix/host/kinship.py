"""Do two files of this machine come from packages that belong together?"""

import re
from collections.abc import Collection
from functools import cache

from wheelfix.host.owners import Owner, find_owners, output_of

# How each package manager is asked what a package needs.
_QUESTIONS = {
    "deb": ("dpkg-query", "--show", "--showformat=${Depends} ${Recommends} ${Suggests}"),
    "rpm": ("rpm", "--query", "--requires"),
    "apk": ("apk", "info", "--depends"),
}


def related_files(library: str, files: Collection[str]) -> dict[str, bool | None]:
    """For each file, whether its package goes with the library's. None where neither has one."""
    owners = find_owners([library, *files]) if files else {}
    ours = owners.get(library)
    answers: dict[str, bool | None] = {}
    for file in files:
        theirs = owners.get(file)
        if ours and theirs:
            answers[file] = _go_together(ours, theirs)
        else:
            answers[file] = False if ours or theirs else None
    return answers


def _go_together(one: Owner, other: Owner) -> bool:
    # What one source package builds has one version.
    if (one.kind, one.version) == (other.kind, other.version):
        return True
    if one.manager not in _QUESTIONS:
        return one.kind == other.kind  # one prefix, whose data often has a package of its own
    return other.name in _needs(one) or one.name in _needs(other)


@cache
def _needs(owner: Owner) -> frozenset[str]:
    question = _QUESTIONS.get(owner.manager)
    return frozenset(re.findall(r"[\w.+-]+", output_of(*question, owner.name) if question else ""))
