"""Which manylinux and musllinux tags are true of a package, and why the others are not."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from wheelfix.model.binary import ElfImage
from wheelfix.model.graph import Link, Module, Origin
from wheelfix.model.report import Route
from wheelfix.names import version_key
from wheelfix.platforms.baselines import (
    RELR_VERSION,
    Baseline,
    baseline_for,
    glibc_release,
    parse_linux_tag,
)
from wheelfix.platforms.target import FAMILIES, libc_of
from wheelfix.resolving.analysis import Analysis


class Shortfall(NamedTuple):
    """Something that a module needs and a baseline does not provide."""

    module: Module
    library: str
    version: str = ""
    symbol: str = ""

    def __str__(self) -> str:
        image = self.module.image
        assert isinstance(image, ElfImage)
        if not self.version:
            return f"{self.symbol} from {self.library}" if self.symbol else self.library
        users = [
            s.name for s in image.imports if (s.version, s.library) == (self.version, self.library)
        ]
        return f"{users[0]}@{self.version}" if users else self.version


class Untruth(NamedTuple):
    why: str
    already: bool = True  # False where only the repair would make the tag untrue


def newest_first(shortfalls: list[Shortfall]) -> list[Shortfall]:
    return sorted(
        shortfalls, key=lambda s: glibc_release(s.version) or version_key(s.version), reverse=True
    )


def system_links(analysis: Analysis) -> list[tuple[Link, ElfImage]]:
    return [
        (link, link.module.image)
        for link in analysis.graph.links
        if link.route is Route.SYSTEM and link.module.shipped
        if isinstance(link.module.image, ElfImage)
    ]


def unstated_needs(analysis: Analysis) -> list[Shortfall]:
    """A file that is not linked to libc cannot say that it needs a loader with DT_RELR."""
    return [
        Shortfall(module, "libc.so.6", RELR_VERSION)
        for module in analysis.graph.shipped
        if isinstance(module.image, ElfImage) and module.image.packed_relocations
        if RELR_VERSION not in module.image.versions_needed.get("libc.so.6", ())
    ]


class Fit:
    """How a Linux package fits each baseline."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._scene = analysis, analysis.scene
        self._arch = self._scene.target.archs[0]
        self._family = FAMILIES[self._scene.target.libc]
        self._shortfalls: dict[str, list[Shortfall]] = {}
        self._links = system_links(analysis)

    def shortfalls(self, baseline: Baseline) -> list[Shortfall]:
        if baseline.name not in self._shortfalls:
            self._shortfalls[baseline.name] = newest_first(list(self._find_shortfalls(baseline)))
        return self._shortfalls[baseline.name]

    def _find_shortfalls(self, baseline: Baseline) -> Iterator[Shortfall]:
        scene = self._scene
        if not baseline.provides(RELR_VERSION):
            yield from unstated_needs(self._analysis)
        for link, image in self._links:
            module, name = link.module, link.name
            # A site's own list of system libraries says nothing about other machines.
            trusted = name.startswith(("ld", "libc.")) if scene.on_site else scene.is_system(name)
            if name not in baseline.libraries and not trusted:
                yield Shortfall(module, name)
                continue
            for version in image.versions_needed.get(name, ()):
                # Compilers' own runtimes use the loader's private interface, and always have.
                tolerated = name.startswith("ld") and module.origin is Origin.PACKAGE
                if not baseline.provides(version) and not (tolerated and "PRIVATE" in version):
                    yield Shortfall(module, name, version)
            if forbidden := baseline.forbidden.get(name):
                used = sorted(forbidden & image.import_names)
                yield from (Shortfall(module, name, symbol=symbol) for symbol in used)

    @cached_property
    def best(self) -> Baseline | None:
        if self._depends_on_site:
            return None
        return next((b for b in self._analysis.known if not self.shortfalls(b)), None)

    def reasons(self) -> tuple[str, ...]:
        """What rules out the tag before the best."""
        known = self._analysis.known
        older = known[: known.index(self.best)] if self.best else known
        found = self.shortfalls(older[-1]) if older else []
        return tuple(dict.fromkeys(f"{s} in {s.module.label}" for s in found))[:10]

    @cached_property
    def _depends_on_site(self) -> bool:
        return self._scene.on_site and any(
            link.target and link.target.origin is Origin.SITE and link.route is not Route.SYSTEM
            for link in self._analysis.graph.links
            if link.module.shipped
        )

    def untruth(self, tag: str) -> Untruth | None:
        parsed, shipped = parse_linux_tag(tag), self._analysis.graph.shipped
        if parsed is None:
            return Untruth("it holds Linux binaries")
        if parsed.family == "linux":
            return None
        if parsed.arch != self._arch:
            members = self._scene.contents.members.values()
            held = {image.arch for m in members if m.binary for image in m.binary.images}
            return None if parsed.arch in held else Untruth(f"it holds nothing for {parsed.arch}")
        if parsed.family != self._family:
            # A static program runs with either libc.
            user = next((module for module in shipped if libc_of(module.image)), None)
            return Untruth(f"{user.label} needs {self._scene.target.libc}") if user else None
        if self._depends_on_site:
            return Untruth("it uses this site's libraries")
        if self._analysis.known and (found := self.shortfalls(baseline_for(parsed, self._arch))):
            worst = min(found, key=lambda shortfall: shortfall.module.origin is Origin.COPY)
            why = f"{worst.module.label} needs {worst}"
            if worst.module.origin is Origin.COPY:
                return Untruth(f"once it is copied in, {why}", already=False)
            return Untruth(why)
        return None
