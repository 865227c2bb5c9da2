"""Do two files of this machine come from packages that belong together?"""

import re
from collections.abc import Collection

from wheelfix.host.owners import Owner, Owners

_DEBIAN_FIELDS = ("Depends", "Recommends", "Suggests")
# How the other package managers are asked what a package needs.
_QUESTIONS = {
    "rpm": ("rpm", "--query", "--requires"),
    "apk": ("apk", "info", "--depends"),
}


def related_files(library: str, files: Collection[str], known: Owners) -> dict[str, bool | None]:
    """For each file, whether its package goes with the library's. None where neither has one."""
    owners = known.of([library, *files]) if files else {}
    ours = owners.get(library)
    answers: dict[str, bool | None] = {}
    for file in files:
        theirs = owners.get(file)
        if ours and theirs:
            answers[file] = _go_together(ours, theirs, known)
        else:
            answers[file] = False if ours or theirs else None
    return answers


def _go_together(one: Owner, other: Owner, known: Owners) -> bool:
    # What one source package builds has one version.
    if (one.kind, one.version) == (other.kind, other.version):
        return True
    if one.manager not in ("deb", *_QUESTIONS):
        return one.kind == other.kind  # one prefix, whose data often has a package of its own
    return other.name in _needs(one, known) or one.name in _needs(other, known)


def _needs(owner: Owner, known: Owners) -> list[str]:
    if owner.manager == "deb":
        entry = known.dpkg.entry(owner.name)
        text = " ".join(entry.get(field, "") for field in _DEBIAN_FIELDS)
    else:
        text = known.answer(*_QUESTIONS[owner.manager], owner.name)
    return re.findall(r"[\w.+-]+", text)
