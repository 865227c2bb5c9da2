"""Metadata that is no longer true of the files."""

from collections.abc import Iterator

from wheelfix.judging import topics
from wheelfix.judging.rule import Rule
from wheelfix.model.fixes import Proposal, RewriteMetadata
from wheelfix.model.graph import Graph
from wheelfix.model.plan import Plan
from wheelfix.resolving.context import Context

RULE = Rule(
    name="stale-metadata",
    summary="RECORD or paths.json does not match the files",
    scope="A warning. Also WHEEL, and a signature of RECORD that a repair drops.",
    symptom="Strict installers refuse the package, and conda skips prefix replacement.",
    cause="Files were edited after the package was built.",
    fix="repair writes the list again.",
    rank=200,
)


@RULE.check(topics.PACKAGE)
def stale_entries(context: Context, graph: Graph) -> Iterator[Proposal]:
    if context.is_for_unknown_system:
        return  # it passes through untouched
    for name, fault in context.contents.stale.items():
        remedy = "`wheelfix repair` writes the metadata again."
        yield RULE.warning(name, fault, remedy, RewriteMetadata())


@RULE.check_each(topics.PLAN)
def dropped_signatures(context: Context, plan: Plan) -> Iterator[Proposal]:
    for name in context.contents.signatures:
        problem = "is a signature that the repair invalidates, so it is dropped"
        yield RULE.warning(name, problem, "Sign the result again.")
