"""Binaries that lack a slice which the tag claims, or which an option requires."""

import re
from collections.abc import Iterator

from wheelfix.grouping import grouped
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import error_if
from wheelfix.rules.wrong_architecture import RULE
from wheelfix.systems.macos.fit import Fit
from wheelfix.systems.macos.tags import slices

_CPU_SPELLINGS = {"x86_64": "x86[-_]64|amd64|x64", "arm64": "arm64|aarch64"}
# No Mac that runs a current Python needs the 32-bit or PowerPC half of an old tag.
_OBSOLETE = ("i386", "ppc", "ppc64")


@RULE.check(topics.CPUS)
def missing_slices(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each file that lacks a slice for a CPU that the tag claims or an option requires.

    One of several builds that the package chooses between, such as lib/arm64/libx.dylib, is exempt
    if another file has that CPU.
    """
    if not context.files.own:
        return
    fit = Fit(context, graph)
    required = _required_archs(context, fit)
    needed = dict.fromkeys((*required, *_claimed_archs(context)))
    entries = {group.entry for group in graph.groups}
    for binary, *_ in grouped(graph.shipped, lambda binary: binary.path).values():
        present = {image.arch for image in binary.images}
        for arch in needed:
            if arch in present or (arch in fit.held and _is_for_one_cpu(binary)):
                continue
            is_the_tags_fault = arch not in fit.held and arch not in required
            yield RULE.found(
                error_if(arch in required or arch not in fit.held or binary in entries),
                binary,
                f"has no {arch} slice",
                f"Build it for {arch} too, or join two wheels with `wheelfix merge`.",
                *(fit.retag if is_the_tags_fault else ()),
                subject=arch,
            )


def _required_archs(context: Context, fit: Fit) -> list[str]:
    archs: list[str] = []
    for word in (context.options.require_archs or "").replace(",", " ").split():
        archs += slices(word)
    if fit.asked:
        archs += fit.asked.archs
    return archs


def _claimed_archs(context: Context) -> list[str]:
    if not context.contents.platforms:
        return []
    return [arch for arch in context.system.archs if arch not in _OBSOLETE]


def _is_for_one_cpu(binary: SharedObject) -> bool:
    """Is the binary one of several builds that the package chooses between by CPU?

    Its path shows that by naming its CPU, as in lib/arm64/libx.dylib or attach_x86_64.dylib.
    """
    if binary.is_module or not binary.in_package:
        return False
    spellings = _CPU_SPELLINGS.get(binary.image.arch, binary.image.arch)
    return bool(re.search(f"(?i)(?<![a-z0-9])({spellings})(?![a-z0-9])", binary.label))
