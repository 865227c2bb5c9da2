"""Authenticode signatures that a repair voids."""

from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.model.plan import Plan
from wheelfix.resolving.context.context import Context
from wheelfix.rules.code_signature import RULE
from wheelfix.rules.shared import topics


@RULE.check_each(topics.PLAN)
def voided_signatures(context: Context, plan: Plan) -> Iterator[Proposal]:
    """Warn of each file whose Authenticode signature the repair drops."""
    from wheelfix.systems.windows.editor import PeEdit

    for edit in plan.edits:
        if isinstance(edit, PeEdit) and edit.voids_a_signature:
            problem = "had an Authenticode signature, which the edit voids, so it is dropped"
            remedy = "Sign it again, or pass --no-mangle for the DLLs that it imports."
            yield RULE.warning(edit.member.name, problem, remedy)
