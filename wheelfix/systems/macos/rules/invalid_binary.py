"""Mach-O files that dyld refuses."""

from collections import Counter
from collections.abc import Iterator

from wheelfix.formats.macho.flaws import MENDABLE, Flaw
from wheelfix.formats.macho.image import macho
from wheelfix.model.fixes import Proposal, Rewrite
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules.invalid_binary import RULE, flawed
from wheelfix.rules.shared import topics

_REMEDIES = {
    Flaw.NO_LIBRARIES: "Link it with -lSystem.",
    Flaw.WRITABLE_CONSTANTS: "Link it with a newer linker, or with -Wl,-no_data_const.",
    Flaw.SEGMENT_RIGHTS: "Link it without -segprot.",
}
_LINK_IT_AGAIN = "Link it again with a current linker, and run no packer or other editor on it."


@RULE.check(topics.FILES)
def flawed_files(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each flaw in a binary's headers that makes dyld refuse it."""
    for binary in graph.shipped:
        yield from (_describe(graph, binary, flaw) for flaw in Flaw if flaw in macho(binary).flaws)


def _describe(graph: Graph, binary: SharedObject, flaw: Flaw) -> Proposal:
    what = flaw.value
    if flaw is Flaw.LINKED_TWICE:
        counts = Counter(binary.image.linkage.needed)
        what = f"links {listing(name for name in counts if counts[name] > 1)} twice"
    fix = Rewrite(binary) if flaw in MENDABLE else _REMEDIES.get(flaw, _LINK_IT_AGAIN)
    return flawed(graph, binary, flaw, f"{what}, so dyld refuses it", fix)
