"""Read from a wheel's SBOMs where an earlier repair took the vendored libraries from."""

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from wheelfix.model.package import Contents

_LARGEST = 32 << 20


class Origins(NamedTuple):
    """The system packages that a wheel's vendored libraries came from, according to its SBOMs.

    Each is a package URL without a version, such as pkg:deb/debian/libgomp1.
    """

    by_member: Mapping[str, str]  # for wheelfix's copies; "" for a file that no package owned
    others: frozenset[str]  # the packages that are listed with no file, as auditwheel does


def without_version(url: str) -> str:
    """Return a package URL without its version."""
    return url.partition("@")[0]


def read_origins(contents: Contents) -> Origins:
    """Read from a wheel's SBOMs which packages its vendored files came from.

    Any tool may write an SBOM, so one that is not in the CycloneDX form is ignored.
    """
    names = {member.name for member in contents.members.values()}
    by_member, others = {}, set()
    for reference, url in _components(contents):
        if reference in names:
            by_member[reference] = without_version(url)
        elif url:
            others.add(without_version(url))
    return Origins(by_member, frozenset(others))


def _components(contents: Contents) -> Iterator[tuple[str, str]]:
    for member in contents.members.values():
        is_an_sbom = member.name.startswith(f"{contents.info_directory}/sboms/")
        if not is_an_sbom or not contents.read_member or member.size > _LARGEST:
            continue
        try:
            for component in json.loads(contents.read_member(member))["components"]:
                yield str(component.get("bom-ref")), str(component.get("purl", ""))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            continue
