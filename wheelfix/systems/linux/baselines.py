"""What each manylinux and musllinux tag promises, from auditwheel's definitions.

auditwheel has no public API, so its files are read as data and it is never imported.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from wheelfix.errors import ToolError
from wheelfix.names import version_key
from wheelfix.structures import structure

RELR_VERSION = "GLIBC_ABI_DT_RELR"
# Symbol versions that stand for an ability of the loader, and the first release that has each.
_MARKERS = {
    RELR_VERSION: (2, 36),
    "GLIBC_ABI_DT_X86_64_PLT": (2, 43),
    "GLIBC_ABI_GNU_TLS": (2, 43),
    "GLIBC_ABI_GNU2_TLS": (2, 43),
}
# musl has no symbol versions. wheelfix makes them up, for the release that added a symbol.
MUSL_PREFIX = "MUSL"
FAMILIES = {"glibc": "manylinux", "musl": "musllinux"}
_LEGACY = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
_TAG = (
    r"(?:(?P<family>manylinux|musllinux)_(?P<major>\d{1,4})_(?P<minor>\d{1,4})"
    r"|(?P<legacy>manylinux(?:1|2010|2014))|linux)(?:_(?P<arch>[a-z]\w+))?"
)


class LinuxTag(NamedTuple):
    """A parsed Linux platform tag, with the libc version that it promises."""

    family: str  # manylinux, musllinux or linux
    version: tuple[int, ...]
    arch: str


def is_portable(tag: str) -> bool:
    """Is it a manylinux or musllinux tag, as opposed to linux_*?"""
    return tag.startswith(("many", "musl"))


def parse_linux_tag(tag: str) -> LinuxTag | None:
    """Parse a manylinux, musllinux or linux tag, whose CPU is optional. Return None for others."""
    match = re.fullmatch(_TAG, tag)
    if not match:
        return None
    arch = match["arch"] or ""
    if match["legacy"]:
        return LinuxTag("manylinux", _LEGACY[match["legacy"]], arch)
    if match["family"]:
        return LinuxTag(match["family"], (int(match["major"]), int(match["minor"])), arch)
    return LinuxTag("linux", (), arch)


@cache
def glibc_release(symbol_version: str) -> tuple[int, ...]:
    """Return the first glibc release with this symbol version, such as (2, 17).

    The result is empty for a version that is private or not glibc's.
    """
    if symbol_version in _MARKERS:
        return _MARKERS[symbol_version]
    return version_key(symbol_version)[:2] if re.match(r"GLIBC_\d", symbol_version) else ()


@structure(eq=False)
class Baseline:
    """The libraries and symbol versions of the oldest system that a tag may be installed on."""

    version: tuple[int, ...]
    tags: tuple[str, ...]  # its own, then its legacy aliases
    libraries: frozenset[str]
    symbol_versions: Mapping[str, frozenset[str]]  # by prefix, such as GLIBCXX
    forbidden: Mapping[str, frozenset[str]]  # symbols that some distributions lack, by library

    @property
    def name(self) -> str:
        """The tag in its modern spelling, such as manylinux_2_17_x86_64."""
        return self.tags[0]

    def provides(self, symbol_version: str) -> bool:
        """Does the tag allow this symbol version, such as GLIBCXX_3.4.19?

        A version whose prefix the tag does not limit, such as OPENSSL_3.0.0, is allowed.
        """
        prefix, _, rest = symbol_version.partition("_")
        if prefix == MUSL_PREFIX:
            return version_key(rest)[:2] <= self.version
        if self.symbol_versions and (release := glibc_release(symbol_version)):
            return release <= self.version
        return prefix not in self.symbol_versions or rest in self.symbol_versions[prefix]


@cache
def baselines(family: str, arch: str) -> tuple[Baseline, ...]:
    """Return the baselines of manylinux or musllinux for a CPU, from the oldest to the newest."""
    spec = find_spec("auditwheel")
    directory = Path(spec.origin).parent if spec and spec.origin else Path("auditwheel")
    try:
        entries = json.loads((directory / "policy" / f"{family}-policy.json").read_bytes())
        found = [_baseline(entry, arch) for entry in entries if arch in entry["symbol_versions"]]
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        raise ToolError(
            f"auditwheel's {family} definitions cannot be read", "Install auditwheel>=6.6,<7."
        ) from None
    return tuple(sorted(found, key=lambda baseline: baseline.version))


def _baseline(entry: Any, arch: str) -> Baseline:
    return Baseline(
        version=version_key(entry["name"]),
        tags=tuple(f"{name}_{arch}" for name in (entry["name"], *entry["aliases"])),
        libraries=frozenset(entry["lib_whitelist"]),
        symbol_versions={k: frozenset(v) for k, v in entry["symbol_versions"][arch].items()},
        forbidden={k: frozenset(v) for k, v in entry["blacklist"].items()},
    )


def baseline_for(tag: LinuxTag, arch: str) -> Baseline:
    """Return the libraries and symbol versions that a manylinux or musllinux tag promises.

    A tag may name a libc version that auditwheel has no definition for. It then gets the nearest
    older definition, or else the oldest one, with the libc version changed to the tag's.
    """
    known = baselines(tag.family, arch)
    nearest = next((b for b in reversed(known) if b.version <= tag.version), known[0])
    if nearest.version == tag.version:
        return nearest
    name = "_".join(map(str, (tag.family, *tag.version, arch)))
    return replace(nearest, version=tag.version, tags=(name,))
