"""Resolve a package under the libraries that its tag or its site provides."""

from dataclasses import dataclass

from wheelfix.model.binary import Format
from wheelfix.model.graph import Graph
from wheelfix.model.report import Route
from wheelfix.platforms.baselines import Baseline, baseline_for, baselines, parse_linux_tag
from wheelfix.platforms.target import FAMILIES
from wheelfix.resolving.scene import Scene
from wheelfix.resolving.substitutes import resolve_on_site
from wheelfix.resolving.walk import resolve


@dataclass(frozen=True)
class Analysis:
    scene: Scene
    graph: Graph
    known: tuple[Baseline, ...] = ()  # those that a Linux wheel could earn, from the oldest
    asked: Baseline | None = None  # by --plat

    @property
    def excluded_names(self) -> list[str]:
        """The libraries that are needed or named, and left to the user's machine."""
        names = [link.name for link in self.graph.links]
        names += [mention.name for module in self.graph.modules for mention in module.mentions]
        left = {link.name for link in self.graph.links if link.route is Route.EXCLUDED}
        return sorted(left.union(filter(self.scene.is_excluded, names)))


def analyse(scene: Scene) -> Analysis:
    known: tuple[Baseline, ...] = ()
    asked = None
    if scene.target.format is Format.ELF and scene.policy.tags != "none":
        family, arch = FAMILIES[scene.target.libc], scene.target.archs[0]
        known = baselines(family, arch)
        plat = parse_linux_tag(scene.options.plat or "")
        if known and plat and plat.family == family and plat.arch in ("", arch):
            asked = baseline_for(plat, arch)
        if family == "musllinux":
            # musl has no symbol versions, so nothing shows that a binary would run on an older one.
            known = (asked,) if asked else known[-1:]
    if scene.on_site:
        return Analysis(scene, resolve_on_site(scene), known, asked)
    # Without --plat, a library that any tag provides raises the tag instead of being copied.
    baseline = asked or (known[-1] if known else None)
    return Analysis(scene, resolve(scene, baseline.libraries if baseline else ()), known, asked)
