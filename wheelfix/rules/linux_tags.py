"""Does a Linux package run on the systems that its tag, or its __glibc, promises?"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from wheelfix.model.binary import ElfImage, Format
from wheelfix.model.fixes import Diagnosis, Retag
from wheelfix.model.graph import Link, Module, Origin
from wheelfix.model.package import Kind
from wheelfix.model.report import Route
from wheelfix.names import dotted, listing, lower_bound, version_key
from wheelfix.platforms.baselines import Baseline, baseline_for, parse_linux_tag
from wheelfix.platforms.target import FAMILIES, libc_of
from wheelfix.resolving.analysis import Analysis
from wheelfix.rules.base import error, error_if, grouped

_OLDEST_CONDA_GLIBC = (2, 17)
_ONCE_COPIED = "once it is copied in, "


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


def _newest_first(shortfalls: list[Shortfall]) -> list[Shortfall]:
    return sorted(shortfalls, key=lambda shortfall: version_key(shortfall.version), reverse=True)


def _system_links(analysis: Analysis) -> list[tuple[Link, ElfImage]]:
    return [
        (link, link.module.image)
        for link in analysis.graph.links
        if link.route is Route.SYSTEM and link.module.shipped
        if isinstance(link.module.image, ElfImage)
    ]


class LinuxTags:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._scene = analysis, analysis.scene
        self._arch = self._scene.target.archs[0]
        self._family = FAMILIES[self._scene.target.libc]
        self._shortfalls: dict[str, list[Shortfall]] = {}
        self._links = _system_links(analysis)

    def shortfalls(self, baseline: Baseline) -> list[Shortfall]:
        if baseline.name not in self._shortfalls:
            self._shortfalls[baseline.name] = _newest_first(list(self._find_shortfalls(baseline)))
        return self._shortfalls[baseline.name]

    def _find_shortfalls(self, baseline: Baseline) -> Iterator[Shortfall]:
        scene = self._scene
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

    def _untruth(self, tag: str) -> str | None:
        parsed, shipped = parse_linux_tag(tag), self._analysis.graph.shipped
        if parsed is None:
            return "it holds Linux binaries"
        if parsed.family == "linux":
            return None
        if parsed.arch != self._arch:
            members = self._scene.contents.members.values()
            held = {image.arch for m in members if m.binary for image in m.binary.images}
            return None if parsed.arch in held else f"it holds nothing for {parsed.arch}"
        if parsed.family != self._family:
            # A static program runs with either libc.
            user = next((module for module in shipped if libc_of(module.image)), None)
            return f"{user.label} needs {self._scene.target.libc}" if user else None
        if self._depends_on_site:
            return "it uses this site's libraries"
        if self._analysis.known and (found := self.shortfalls(baseline_for(parsed, self._arch))):
            worst = min(found, key=lambda shortfall: shortfall.module.origin is Origin.COPY)
            when = _ONCE_COPIED * (worst.module.origin is Origin.COPY)
            return f"{when}{worst.module.label} needs {worst}"
        return None

    def diagnoses(self) -> Iterator[Diagnosis]:
        scene, asked = self._scene, self._analysis.asked
        if mismatch := self._mismatch():
            yield mismatch
            return
        claimed = scene.contents.platforms if scene.contents.kind is Kind.WHEEL else ()
        wanted = self._wanted(claimed)
        retag = [Retag(wanted)] if wanted and scene.options.update_tags else []
        yield from self._too_new(claimed, [] if asked else retag)
        if not claimed or (asked and self.shortfalls(asked)):
            return
        remedy = (
            "`wheelfix repair` writes the tag that it earns." if retag else "Build it for the tag."
        )
        if untrue := [(tag, why) for tag in claimed if (why := self._untruth(tag))]:
            tag, why = untrue[0]
            hit = not retag or not why.startswith(_ONCE_COPIED)
            problem = f"is tagged {tag}, but {why}"
            yield error_if(hit)("platform-tag", None, problem, remedy, *retag, subject=tag)
        elif scene.options.update_tags and set(wanted) != set(claimed):
            local = [tag for tag in claimed if tag.startswith("linux")]
            problem = f"is tagged {listing(claimed)}, not {scene.options.plat} as asked"
            if local and not self._keeps_linux:
                problem = f"is tagged {local[0]}, which PyPI refuses"
            if not retag:
                remedy = f"No {self._family} tag fits it. Pass --plat {local[0]} to keep this one."
            yield error("platform-tag", None, problem, remedy, *retag, subject=claimed[0])

    def _mismatch(self) -> Diagnosis | None:
        scene, plat = self._scene, self._scene.options.plat
        parsed = parse_linux_tag(plat or "")
        if plat and plat != "auto" and (parsed is None or parsed.arch not in ("", self._arch)):
            problem = f"is for Linux on {self._arch}, and --plat asks for {plat}"
            return error("wrong-architecture", None, problem, "Correct --plat or AUDITWHEEL_PLAT.")
        for wish in (parsed.family if parsed else "", scene.policy.tags):
            if wish in FAMILIES.values() and wish != self._family:
                problem = f"needs {scene.target.libc}, so it cannot be a {wish} wheel"
                return error("platform-tag", None, problem, f"Ask for {self._family} instead.")
        return None

    @property
    def _asked_for_linux(self) -> bool:
        return (self._scene.options.plat or "").startswith("linux")

    @property
    def _keeps_linux(self) -> bool:
        # PyPI takes this tag, for the first Raspberry Pi has no manylinux.
        for_pi = self._scene.contents.platforms == ("linux_armv6l",)
        return self._asked_for_linux or self._scene.policy.tags == "local" or for_pi

    def _wanted(self, claimed: tuple[str, ...]) -> tuple[str, ...]:
        """The tags after a repair; empty where none is true."""
        asked, linux = self._analysis.asked, f"linux_{self._arch}"
        true = [t for t in claimed if not self._untruth(t)]
        portable = [tag for tag in true if not tag.startswith("linux")]
        if self._asked_for_linux or (self._keeps_linux and not asked):
            kept = [] if self._scene.on_site else portable
            return claimed if true == [*claimed] and not self._asked_for_linux else (*kept, linux)
        wanted = [*portable, *(asked.tags if asked else ())]
        if portable == [*claimed] and (not asked or set(asked.tags) & set(claimed)):
            return claimed
        if self.best and not (asked and self._scene.options.only_plat):
            wanted += self.best.tags
        return tuple(sorted(set(wanted)))

    def _too_new(self, claimed: tuple[str, ...], retag: list[Retag]) -> Iterator[Diagnosis]:
        analysis = self._analysis
        tags = [t for t in map(parse_linux_tag, claimed) if t and t.family == self._family]
        judged = analysis.asked
        if not judged and analysis.known and not self._scene.on_site:
            if tags:
                judged = baseline_for(min(tags), self._arch)
            elif not self._keeps_linux:
                judged = analysis.known[-1]
        if not judged:
            return
        remedy = "Build it on an older system, or without that symbol."
        if retag:
            remedy = "`wheelfix repair` corrects the tag. To keep it, build on an older system."
        elif self.best:
            remedy = f"Build it on an older system, or pass --plat {self.best.name}."
        for module, found in grouped(self.shortfalls(judged), lambda s: s.module).items():
            problem = f"needs {listing(map(str, found), 3)}, which {judged.name} does not provide"
            subject = found[0].version or found[0].symbol or found[0].library
            # A library that is yet to be copied makes no tag untrue, if the tag can follow it.
            hit = module.origin is Origin.PACKAGE or not retag
            yield error_if(hit)("symbol-version", module, problem, remedy, *retag, subject=subject)


def linux_tags(analysis: Analysis) -> Iterator[Diagnosis]:
    scene = analysis.scene
    # A wheel with no binary earns no particular tag.
    judged = scene.files.own or (scene.options.plat or "").startswith("linux")
    if scene.target.format is Format.ELF and scene.policy.tags != "none" and judged:
        yield from LinuxTags(analysis).diagnoses()


def conda_glibc(analysis: Analysis) -> Iterator[Diagnosis]:
    contents = analysis.scene.contents
    if not contents.conda or not contents.conda.declares_dependencies:
        return
    declared = lower_bound(contents.requirements, "__glibc")
    floor = declared or _OLDEST_CONDA_GLIBC
    too_new = [
        Shortfall(link.module, link.name, version)
        for link, image in _system_links(analysis)
        for version in image.versions_needed.get(link.name, ())
        if version.startswith("GLIBC_") and version_key(version)[:2] > floor[:2]
    ]
    for module, found in grouped(_newest_first(too_new), lambda s: s.module).items():
        says = f"allows glibc {dotted(floor)}" if declared else "has no __glibc"
        problem = f"needs {listing(map(str, found), 3)}, but depends {says}"
        remedy = f"Add `__glibc >={found[0].version.partition('_')[2]}` to the run requirements."
        yield error_if(declared)(
            "symbol-version", module, problem, remedy, subject=found[0].version
        )
