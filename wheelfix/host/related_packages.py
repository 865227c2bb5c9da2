"""Tell whether two files come from related installed packages, such as a library and its data."""

import re
from collections.abc import Collection

from wheelfix.host.owners import Owner, Owners

_DEBIAN_FIELDS = ("Depends", "Recommends", "Suggests")
# The commands that list a package's dependencies, for the package managers other than dpkg.
_DEPENDENCY_QUERIES = {
    "rpm": ("rpm", "--query", "--requires"),
    "apk": ("apk", "info", "--depends"),
}


def related_files(library: str, files: Collection[str], known: Owners) -> dict[str, bool | None]:
    """Map each file to whether its installed package is related to the one that owns `library`.

    The value is True for the same package or a related one, such as a dependency. It is False for
    an unrelated one, or if just one of the two files belongs to a package. It is None if neither
    does. `known` looks up the owners.
    """
    owners = known.of([library, *files]) if files else {}
    ours = owners.get(library)
    answers: dict[str, bool | None] = {}
    for file in files:
        theirs = owners.get(file)
        if ours and theirs:
            answers[file] = _are_related(ours, theirs, known)
        else:
            answers[file] = False if ours or theirs else None
    return answers


def _are_related(one: Owner, other: Owner, known: Owners) -> bool:
    """Do two installed packages go together, as a library and its data package do?

    They do if they seem to be built from one source, or if one depends on the other. Any two
    conda packages do, as do any two of pip's or of Homebrew's.
    """
    if _may_share_a_source(one, other, known):
        return True
    if one.manager not in ("deb", *_DEPENDENCY_QUERIES):
        return one.kind == other.kind  # conda, pip and Homebrew often package data separately
    return other.name in _dependencies(one, known) or one.name in _dependencies(other, known)


def _may_share_a_source(one: Owner, other: Owner, known: Owners) -> bool:
    """Do two packages have one version, with no sign that they come from different sources?"""
    if (one.kind, one.version) != (other.kind, other.version):
        return False
    if one.manager != "deb":
        return True
    # A deb with no Source is named after its source, but a vendor's debs may all leave it out.
    ours, theirs = (known.dpkg.entry(p.name).get("Source", "").split(" ")[0] for p in (one, other))
    return ours == theirs or (ours or one.name) == (theirs or other.name)


def _dependencies(owner: Owner, known: Owners) -> list[str]:
    if owner.manager == "deb":
        entry = known.dpkg.entry(owner.name)
        text = " ".join(entry.get(field, "") for field in _DEBIAN_FIELDS)
    else:
        text = known.query(*_DEPENDENCY_QUERIES[owner.manager], owner.name)
    return re.findall(r"[\w.+-]+", text)
