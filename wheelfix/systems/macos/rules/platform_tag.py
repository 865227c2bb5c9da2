"""Do a macOS wheel's tags match its binaries and the options?"""

from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.model.report import Severity
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules.platform_tag import RULE
from wheelfix.rules.shared import topics
from wheelfix.systems.macos.fit import Fit


@RULE.check(topics.TAGS)
def claimed_tags(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a wheel whose tags differ from those that a repair would write."""
    fit, claimed = Fit(context, graph), context.contents.platforms
    if not fit.has_tags or set(fit.wanted) == set(claimed):
        return
    # If the tag fits the binaries and is only older than the required macOS, that is just a note.
    is_true = set(fit.true_tags()) == set(claimed)
    yield RULE.found(
        Severity.NOTE if is_true else Severity.ERROR,
        None,
        f"is tagged {listing(claimed)}, but earns {listing(fit.wanted)}",
        "`wheelfix repair` writes that tag.",
        *fit.retag,
        subject=fit.wanted[0],
        requested=fit.required is not None,
    )
