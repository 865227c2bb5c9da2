"""Do a Linux wheel's tags match its binaries and the options?"""

from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.model.report import Severity
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules.platform_tag import RULE
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.rule import error_if
from wheelfix.systems.linux.baselines import parse_linux_tag
from wheelfix.systems.linux.platform import linux
from wheelfix.systems.linux.tags import Tags

_WRITES_IT = "`wheelfix repair` writes the tag that it earns."


@RULE.check(topics.TAGS)
def for_the_other_libc(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a request for manylinux on a musl wheel, or for musllinux on a glibc wheel."""
    if family := Tags(context, graph).impossible_family:
        platform = linux(context)
        problem = f"needs {platform.libc}, so it cannot be a {family} wheel"
        yield RULE.error(None, problem, f"Ask for {platform.family} instead.")


@RULE.check(topics.TAGS)
def claimed_tags(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a tag that is not true of the wheel, or tags other than those a repair would write."""
    tags = Tags(context, graph)
    if not tags.can_be_judged or not tags.claimed:
        return
    if tags.asked and tags.fit.unmet_needs(tags.asked):
        return  # the symbol-version rule reports why the tag of --plat does not fit
    if untrue := _first_untrue(tags):
        yield untrue
    elif context.options.update_tags and set(tags.wanted) != set(tags.claimed):
        yield _true_but_not_wanted(context, tags)


def _first_untrue(tags: Tags) -> Proposal | None:
    for tag in tags.claimed:
        if violation := tags.fit.violation(tag):
            return RULE.found(
                error_if(violation.already or not tags.retag),
                None,
                f"is tagged {tag}, but {violation.why}",
                _WRITES_IT if tags.retag else "Build it for the tag.",
                *tags.retag,
                subject=tag,
                requested=bool(tags.plat),
            )
    return None


def _true_but_not_wanted(context: Context, tags: Tags) -> Proposal:
    if tags.pypi_takes_linux and tags.retag and not tags.plat:
        problem = f"is tagged {tags.claimed[0]}, and earns {listing(tags.wanted)}"
        return RULE.note(None, problem, _WRITES_IT, *tags.retag, subject=tags.claimed[0])
    local = next((tag for tag in tags.claimed if tag.startswith("linux")), None)
    if local and not tags.may_be_linux and not tags.pypi_takes_linux:
        problem = f"is tagged {local}, which PyPI refuses"
    else:
        problem = f"is tagged {listing(tags.claimed)}, not {context.options.plat} as asked"
    remedy = _WRITES_IT
    if not tags.retag:
        keeping = option("--plat", local or tags.claimed[0])
        remedy = f"No {linux(context).family} tag fits it. Pass {keeping} to keep this one."
    is_no_fault = tags.retag and not local and _is_as_old_as_asked(tags)
    return RULE.found(
        Severity.NOTE if is_no_fault else Severity.ERROR,
        None,
        problem,
        remedy,
        *tags.retag,
        subject=tags.claimed[0],
        requested=bool(tags.plat),
    )


def _is_as_old_as_asked(tags: Tags) -> bool:
    oldest = min(tag.version for tag in map(parse_linux_tag, tags.claimed) if tag)
    return not tags.asked or oldest <= tags.asked.version
