"""What each manylinux and musllinux tag promises, from auditwheel's definitions.

auditwheel has no public API, so its files are read as data and it is never imported.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from wheelfix.errors import ToolError
from wheelfix.names import version_key

# The symbol version that stands for DT_RELR, and the first glibc to have it.
RELR_VERSION, RELR_GLIBC = "GLIBC_ABI_DT_RELR", (2, 36)
FAMILIES = {"glibc": "manylinux", "musl": "musllinux"}
_LEGACY = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
_TAG = re.compile(
    r"(?:(?P<family>manylinux|musllinux)_(?P<major>\d{1,4})_(?P<minor>\d{1,4})"
    r"|(?P<legacy>manylinux(?:1|2010|2014))|linux)(?:_(?P<arch>[a-z]\w+))?"
)


class LinuxTag(NamedTuple):
    family: str  # manylinux, musllinux or linux
    version: tuple[int, ...]
    arch: str


def is_portable(tag: str) -> bool:
    """manylinux or musllinux, as opposed to linux_*."""
    return tag.startswith(("many", "musl"))


def parse_linux_tag(tag: str) -> LinuxTag | None:
    match = _TAG.fullmatch(tag)
    if not match:
        return None
    arch = match["arch"] or ""
    if match["legacy"]:
        return LinuxTag("manylinux", _LEGACY[match["legacy"]], arch)
    if match["family"]:
        return LinuxTag(match["family"], (int(match["major"]), int(match["minor"])), arch)
    return LinuxTag("linux", (), arch)


def glibc_release(symbol_version: str) -> tuple[int, ...]:
    """The first with this symbol version; empty for one that is private or not glibc's."""
    if symbol_version == RELR_VERSION:
        return RELR_GLIBC
    return version_key(symbol_version)[:2] if re.match(r"GLIBC_\d", symbol_version) else ()


@dataclass(frozen=True, eq=False)
class Baseline:
    """The oldest system that a tag may be installed on."""

    version: tuple[int, ...]
    tags: tuple[str, ...]  # its own, then its legacy aliases
    libraries: frozenset[str]
    symbol_versions: Mapping[str, frozenset[str]]  # by prefix, such as GLIBCXX
    forbidden: Mapping[str, frozenset[str]]  # symbols that some distributions lack, by library

    @property
    def name(self) -> str:
        return self.tags[0]

    def provides(self, symbol_version: str) -> bool:
        prefix, _, rest = symbol_version.partition("_")
        if self.symbol_versions and (release := glibc_release(symbol_version)):
            return release <= self.version
        return prefix not in self.symbol_versions or rest in self.symbol_versions[prefix]


@cache
def baselines(family: str, arch: str) -> tuple[Baseline, ...]:
    """From the oldest, which is the most widely installable."""
    found = [
        Baseline(
            version=version_key(entry["name"]),
            tags=tuple(f"{name}_{arch}" for name in (entry["name"], *entry["aliases"])),
            libraries=frozenset(entry["lib_whitelist"]),
            symbol_versions={k: frozenset(v) for k, v in entry["symbol_versions"][arch].items()},
            forbidden={k: frozenset(v) for k, v in entry["blacklist"].items()},
        )
        for entry in _definitions(family)
        if arch in entry["symbol_versions"]
    ]
    return tuple(sorted(found, key=lambda baseline: baseline.version))


def baseline_for(tag: LinuxTag, arch: str) -> Baseline:
    """Any version makes a valid tag. One without a definition borrows the next newer one's."""
    known = baselines(tag.family, arch)
    nearest = next((baseline for baseline in known if baseline.version >= tag.version), known[-1])
    if nearest.version == tag.version:
        return nearest
    name = "_".join(map(str, (tag.family, *tag.version, arch)))
    return replace(nearest, version=tag.version, tags=(name,))


@cache
def _definitions(family: str) -> Any:
    spec = find_spec("auditwheel")
    try:
        directory = Path(spec.origin).parent if spec and spec.origin else Path("auditwheel")
        return json.loads((directory / "policy" / f"{family}-policy.json").read_bytes())
    except (OSError, ValueError):
        raise ToolError(
            f"auditwheel's {family} definitions cannot be read", "Install auditwheel>=6.6,<7."
        ) from None
