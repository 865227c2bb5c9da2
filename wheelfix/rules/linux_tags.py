"""Does a Linux wheel have the tags that it earns, and that were asked for?"""

from collections.abc import Iterator

from wheelfix.model.binary import Format
from wheelfix.model.fixes import Diagnosis, Retag
from wheelfix.model.graph import Origin
from wheelfix.model.package import Kind
from wheelfix.names import listing
from wheelfix.platforms.baselines import baseline_for, parse_linux_tag
from wheelfix.platforms.target import FAMILIES
from wheelfix.resolving.analysis import Analysis
from wheelfix.rules.base import error, error_if, grouped, note
from wheelfix.rules.linux_fit import Fit


class _Tags:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._scene, self._fit = analysis, analysis.scene, Fit(analysis)
        self._arch = self._scene.target.archs[0]
        self._family = FAMILIES[self._scene.target.libc]

    def diagnoses(self) -> Iterator[Diagnosis]:
        scene, asked = self._scene, self._analysis.asked
        if mismatch := self._mismatch():
            yield mismatch
            return
        claimed = scene.contents.platforms if scene.contents.kind is Kind.WHEEL else ()
        wanted = self._wanted(claimed)
        retag = [Retag(wanted)] if wanted and scene.options.update_tags else []
        yield from self._too_new(claimed, [] if asked else retag)
        if not claimed or (asked and self._fit.shortfalls(asked)):
            return
        remedy = (
            "`wheelfix repair` writes the tag that it earns." if retag else "Build it for the tag."
        )
        if untrue := [(tag, found) for tag in claimed if (found := self._fit.untruth(tag))]:
            tag, (why, already) = untrue[0]
            hit = not retag or already
            problem = f"is tagged {tag}, but {why}"
            yield error_if(hit)(
                "platform-tag",
                None,
                problem,
                remedy,
                *retag,
                subject=tag,
                requested=scene.options.plat,
            )
        elif scene.options.update_tags and set(wanted) != set(claimed):
            local = [tag for tag in claimed if tag.startswith("linux")]
            problem = f"is tagged {listing(claimed)}, not {scene.options.plat} as asked"
            if local and not self._keeps_linux:
                problem = f"is tagged {local[0]}, which PyPI refuses"
            if not retag:
                remedy = f"No {self._family} tag fits it. Pass --plat {local[0]} to keep this one."
            # A true tag that is older than the one asked for is no fault.
            oldest = min(tag.version for tag in map(parse_linux_tag, claimed) if tag)
            say = (
                note
                if retag and not local and oldest <= (asked.version if asked else oldest)
                else error
            )
            plat = scene.options.plat
            yield say(
                "platform-tag", None, problem, remedy, *retag, subject=claimed[0], requested=plat
            )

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
        true = [t for t in claimed if not self._fit.untruth(t)]
        portable = [tag for tag in true if not tag.startswith("linux")]
        if self._asked_for_linux or (self._keeps_linux and not asked):
            kept = [] if self._scene.on_site else portable
            return claimed if true == [*claimed] and not self._asked_for_linux else (*kept, linux)
        wanted = [*portable, *(asked.tags if asked else ())]
        if portable == [*claimed] and (not asked or set(asked.tags) & set(claimed)):
            return claimed
        if self._fit.best and not (asked and self._scene.options.only_plat):
            wanted += self._fit.best.tags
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
        elif self._fit.best:
            remedy = f"Build it on an older system, or pass --plat {self._fit.best.name}."
        for module, found in grouped(self._fit.shortfalls(judged), lambda s: s.module).items():
            problem = f"needs {listing(map(str, found), 3)}, which {judged.name} does not provide"
            subject = found[0].version or found[0].symbol or found[0].library
            # A library that is yet to be copied makes no tag untrue, if the tag can follow it.
            hit = module.origin is Origin.PACKAGE or not retag
            yield error_if(hit)("symbol-version", module, problem, remedy, *retag, subject=subject)


def linux_tags(analysis: Analysis) -> Iterator[Diagnosis]:
    scene = analysis.scene
    # A wheel with no binary earns no particular tag.
    judged = analysis.graph.shipped or (scene.options.plat or "").startswith("linux")
    if scene.target.format is Format.ELF and scene.policy.tags != "none" and judged:
        yield from _Tags(analysis).diagnoses()
