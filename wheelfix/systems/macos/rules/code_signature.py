"""Signatures that are missing or stale, and those that a repair replaces."""

from collections.abc import Iterator

from wheelfix.formats.macho.image import MachOImage, Signature, macho
from wheelfix.model.fixes import Proposal, Rewrite
from wheelfix.model.graph import Graph
from wheelfix.model.plan import Plan
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules.code_signature import RULE
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import error_if


@RULE.check(topics.FILES)
def invalid_signatures(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each slice whose signature is stale, and each arm64 slice that has none."""
    for binary in graph.shipped:
        image = macho(binary)
        is_enforced, is_stale = image.arch.startswith("arm64"), image.signature is Signature.STALE
        if is_stale or (is_enforced and image.signature is Signature.NONE):
            problem = f"has {'a stale' if is_stale else 'no'} signature on its {image.arch} code"
            if is_enforced:
                problem += ", so macOS kills the process that loads it"
            remedy, fix = "`wheelfix repair` signs it.", Rewrite(binary)
            severity = error_if(is_enforced)
            yield RULE.found(severity, binary, problem, remedy, fix, subject=image.arch)


@RULE.check(topics.FILES)
def libraries_of_no_team(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each hardened program that library validation stops from loading a packaged library.

    macOS refuses the library unless both it and the program have a Developer ID signature.
    """
    for group in graph.groups:
        program = group.root
        if not program.shipped or not macho(program).validates_libraries or group.opener:
            continue
        libraries = [library for library in group.scope[1:] if library.shipped]
        if macho(program).signature is Signature.IDENTITY:
            libraries = [b for b in libraries if macho(b).signature is not Signature.IDENTITY]
        if libraries:
            problem = (
                f"has the hardened runtime or library validation, and shares no team with "
                f"{listing((library.label for library in libraries), 2)}, so it cannot load that"
            )
            remedy = "`wheelfix repair` signs it without those flags. Or sign all with one ID."
            yield RULE.error(program, problem, remedy, Rewrite(program), subject=program.image.arch)


@RULE.check_each(topics.PLAN)
def replaced_identities(context: Context, plan: Plan) -> Iterator[Proposal]:
    """Warn of each file whose Developer ID signature the repair replaces with an ad hoc one."""
    for edit in plan.edits:
        signatures = (image.signature for image in edit.images if isinstance(image, MachOImage))
        if Signature.IDENTITY in signatures:
            problem = "had a Developer ID signature, which an ad hoc one replaces"
            remedy = "Sign it again before notarising it, or if a hardened program loads it."
            yield RULE.warning(edit.member.name, problem, remedy)
