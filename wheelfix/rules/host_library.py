"""Libraries that cannot work as copies."""

import os
import posixpath
from collections.abc import Iterator

from wheelfix.judging import topics
from wheelfix.judging.advice import glob_option
from wheelfix.judging.rule import Rule
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, Location, SharedObject
from wheelfix.model.report import Route
from wheelfix.resolving.context import Context

RULE = Rule(
    name="host-library",
    summary="A library that cannot work as a copy, and so is left to the user's machine",
    scope="A warning. Also a copy that checks its own file.",
    symptom="With a copy, a crash in MPI_Init or in the first GL call; or a FIPS self-test fails.",
    cause=(
        "Its plugins or drivers load the machine's own build beside the copy. Or it looks for a "
        "checksum that an edit has voided."
    ),
    fix="Tell users what to install. --exclude accepts that, and --include copies it all the same.",
    rank=115,
)

# Where a library's checksum is kept, from its own directory.
_CHECKSUMS = (".{name}.hmac", "{name}.hmac", "fipscheck/{name}.hmac", "{stem}.chk")


def is_left_unasked(context: Context, link: Link) -> bool:
    """Does it stay outside by the policy alone, with no --exclude and no earlier record?"""
    is_left = link.route is Route.EXCLUDED and context.stays_with_its_host(link.name)
    return is_left and not context.is_excluded(link.name)


@RULE.check_each(topics.LEFT_OUTSIDE)
def left_to_the_host(context: Context, link: Link) -> Iterator[Proposal]:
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
    for copy in graph.shipped:
        if copy.location is Location.COPY and (checksum := _checksum_of(copy)):
            problem = f"checks itself against {checksum}, so a copy fails that test in FIPS mode"
            name = posixpath.basename(copy.image.linkage.name or copy.label)
            remedy = (
                f"If users run in that mode, leave it to them: {glob_option('--exclude', name)}"
            )
            yield RULE.warning(copy, problem, remedy, subject=checksum)


def _checksum_of(library: SharedObject) -> str:
    soname = posixpath.basename(library.image.linkage.name or "")
    for path in (library.label, library.path, f"{library.directory}/{soname}"):
        directory, name = posixpath.split(path)
        for pattern in _CHECKSUMS:
            file = pattern.format(name=name, stem=name.partition(".")[0])
            if name and os.path.isfile(f"{directory}/{file}"):
                return f"{directory}/{file}"
    return ""
