"""Segments that are not laid out for the largest pages that a kernel may use."""

from collections.abc import Iterator

from wheelfix.formats.elf.image import elf
from wheelfix.formats.elf.pages import Damage, worst_damage
from wheelfix.model.fixes import Proposal, Rewrite
from wheelfix.model.graph import Graph
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Rule, error_if
from wheelfix.systems.linux.platform import linux

RULE = Rule(
    name="page-alignment",
    summary="A segment that a kernel with the target's largest page size refuses or corrupts",
    symptom=(
        "ELF load command alignment (or address/offset) not page-aligned; or it loads, and its "
        "variables are corrupt."
    ),
    cause="An old patchelf added a segment for 4K pages, or the file was linked for them.",
    fix="repair moves what patchelf added. Otherwise link with -Wl,-z,max-page-size=65536.",
    rank=80,
)

_PROBLEMS = {
    Damage.ALIGNMENT_FIELD: "has a segment whose alignment field is wrong for {}, so glibc "
    "before 2.35 refuses it",
    Damage.OFFSET: "has a segment whose offset and address differ modulo {}, so it is refused",
    Damage.OFFSET_AND_SHARED_PAGE: "has a misplaced segment that shares one of its {} with the "
    "data before it, so it is refused",
    Damage.SHARED_PAGE: "has a segment that shares one of its {} with the data before it, so it "
    "loads with corrupt variables",
    Damage.LINKED_FOR_SMALL_PAGES: "has code or data that is not laid out for {}, so a kernel "
    "that uses them refuses it",
}
# Most aarch64 kernels use 4K pages, and some toolchains link for them on purpose.
_SMALL_PAGES_ARE_USUAL = ("aarch64",)


@RULE.check(topics.FILES)
def misaligned_segments(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each binary whose segments are misaligned for its CPU's largest page size.

    That size comes from the policy. A program whose only fault is a small p_align is not reported.
    """
    arch = linux(context).arch
    if not (page := context.policy.page_sizes.get(arch)):
        return
    for binary in graph.shipped:
        damage = worst_damage(elf(binary).segments, page)
        # The kernel maps an executable, and does not look at the alignment field.
        is_harmless = damage is Damage.ALIGNMENT_FIELD and binary.is_program
        if damage is Damage.NONE or is_harmless:
            continue
        problem = _PROBLEMS[damage].format(f"{page // 1024}K pages")
        if damage is Damage.LINKED_FOR_SMALL_PAGES:
            remedy = f"Relink it with -Wl,-z,max-page-size={page}, and keep old patchelf off it."
            yield RULE.found(error_if(arch not in _SMALL_PAGES_ARE_USUAL), binary, problem, remedy)
        else:
            yield RULE.error(binary, problem, "`wheelfix repair` heals it.", Rewrite(binary))
