"""Libraries that cannot work when copied into a package, such as MPI."""

import posixpath
from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link
from wheelfix.model.plan import Plan
from wheelfix.model.report import Route
from wheelfix.names import is_hashed
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.integrity import checksum_of
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import glob_option
from wheelfix.rules.shared.rule import Rule

RULE = Rule(
    name="host-library",
    summary="A library that cannot work as a copy, and so is left to the user's machine",
    scope="A warning. Also an edited library that checks its own file.",
    symptom="With a copy, a crash in MPI_Init or in the first GL call; or a FIPS self-test fails.",
    cause=(
        "Its plugins or drivers load the machine's own build beside the copy. Or it looks for a "
        "checksum that an edit has voided."
    ),
    fix="Tell users what to install. --exclude accepts that, and --include copies it all the same.",
    rank=115,
)


def is_left_unasked(context: Context, link: Link) -> bool:
    """Is the needed library left out only because it cannot work when bundled, as MPI cannot?

    False if --exclude, an earlier repair or the recipe excludes it too.
    """
    is_left = link.route is Route.EXCLUDED and context.is_uncopyable(link.name)
    return is_left and not context.is_excluded(link.name)


@RULE.check_each(topics.LEFT_OUTSIDE)
def left_to_the_host(context: Context, link: Link) -> Iterator[Proposal]:
    """Warn of a needed library, such as MPI, that cannot be bundled and that users must install.

    There is no warning if it is excluded on purpose, as by --exclude.
    """
    if not is_left_unasked(context, link):
        return
    name = posixpath.basename(link.name)
    families = context.policy.libraries.families_of([name])
    what = next((family.install for family in families if family.install), name)
    problem = f"needs {name}, which cannot work as a copy and is left to the user's machine"
    remedy = f"Tell users to install {what}. {glob_option('--exclude', name)} accepts that."
    yield RULE.warning(link.user, problem, remedy, subject=link.name)


@RULE.check(topics.FILES)
def checks_itself(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of a copied library that verifies its own checksum in FIPS mode, which a copy fails."""
    for copy in graph.copies:
        if checksum := checksum_of(context.contents, copy):
            problem = f"checks itself against {checksum}, so a copy fails that test in FIPS mode"
            name = posixpath.basename(copy.image.linkage.name or copy.label)
            remedy = (
                f"If users run in that mode, leave it to them: {glob_option('--exclude', name)}"
            )
            yield RULE.warning(copy, problem, remedy, subject=checksum)


@RULE.check(topics.FILES)
def vendored_without_its_checksum(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of a library that an earlier repair renamed, and that checks itself in FIPS mode."""
    for library in (b for b in graph.shipped if b.in_package and is_hashed(b.file_name)):
        symbols = (s for family in context.families_of(library) for s in family.self_test_symbols)
        if any(symbol in library.image.exports for symbol in symbols):
            problem = "is a renamed copy of a build that checks itself, so it aborts in FIPS mode"
            remedy = "If users run in that mode, build the library yourself, or leave it to them."
            yield RULE.warning(library, problem, remedy)


@RULE.check_each(topics.PLAN)
def voided_checksums(context: Context, plan: Plan) -> Iterator[Proposal]:
    """Warn where the plan edits a library of the package that has a FIPS checksum file."""
    for library in (edit.source for edit in plan.edits if edit.source.in_package):
        if checksum := checksum_of(context.contents, library):
            problem = f"checks itself against {checksum}, which the repair's edit voids"
            remedy = "Make that checksum again from the result, or it fails its test in FIPS mode."
            yield RULE.warning(library, problem, remedy, subject=checksum)
