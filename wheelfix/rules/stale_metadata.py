"""Metadata that is no longer true of the files."""

import re
from collections.abc import Iterator

from wheelfix.model.fixes import Proposal, RewriteMetadata
from wheelfix.model.graph import Graph
from wheelfix.model.plan import Plan
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Rule

RULE = Rule(
    name="stale-metadata",
    summary="RECORD or paths.json does not match the files",
    scope=(
        "A warning. Also WHEEL, a signature of RECORD that a repair drops, and a zip file that "
        "PyPI refuses."
    ),
    symptom="PyPI or a strict installer refuses the package, or conda skips prefix replacement.",
    cause="Files were edited after the package was built.",
    fix="repair writes the list again.",
    rank=200,
)

_CONTROL_CHARACTER = r"[\0-\x1f\x7f]"
_NOT_UTF8 = "[\ud800-\udfff]"


@RULE.check(topics.PACKAGE)
def stale_entries(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each file that RECORD or paths.json describes wrongly, as by an outdated hash."""
    if context.is_for_unknown_system:
        return  # a repair passes such a package through unchanged
    for name, fault in context.contents.stale.items():
        remedy = "`wheelfix repair` writes the metadata again."
        yield RULE.warning(name, fault, remedy, RewriteMetadata())


@RULE.check(topics.PACKAGE)
def refused_uploads(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a zip layout that PyPI refuses, or a file name with a control character."""
    contents = context.contents
    if contents.layout_fault:
        problem = f"is a zip file that {contents.layout_fault}, which PyPI refuses"
        yield RULE.warning(None, problem, "`wheelfix repair` writes it again.", RewriteMetadata())
    if context.traits.has_tags and not context.sees_this_machine:
        control_character = re.compile(_CONTROL_CHARACTER)
        for member in contents.members.values():
            if control_character.search(member.name):
                problem = "has a control character in its name, which PyPI refuses"
                yield RULE.warning(member.name, problem, "Rename it, or leave it out.")


@RULE.check_each(topics.PLAN)
def dropped_signatures(context: Context, plan: Plan) -> Iterator[Proposal]:
    """Warn of each signature file of the package that the repair invalidates and drops."""
    for name in context.contents.signatures:
        problem = "is a signature that the repair invalidates, so it is dropped"
        yield RULE.warning(name, problem, "Sign the result again.")


@RULE.check_each(topics.PLAN)
def names_that_cannot_be_listed(context: Context, plan: Plan) -> Iterator[Proposal]:
    """Refuse a plan that adds a file whose name is not UTF-8, which RECORD cannot hold.

    The same goes for a conda package's paths.json.
    """
    if not context.traits.declares_requirements:
        return
    new = [edit.member for edit in plan.edits] + [file.member for file in plan.files]
    added = (m for m in (*new, *plan.revision.links) if m.path not in context.contents.members)
    if names := [member.name for member in added if re.search(_NOT_UTF8, member.name)]:
        problem = f"would get {listing(names, 2)}, and a name that is not UTF-8 cannot be listed"
        yield RULE.refusal(None, problem, "Rename that, and link against the new name.")
