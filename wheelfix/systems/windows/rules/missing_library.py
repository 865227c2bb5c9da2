"""A missing DLL that only Visual Studio installs, so that no copy is the cure."""

from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Link
from wheelfix.model.report import Route
from wheelfix.resolving.context.context import Context
from wheelfix.rules.missing_library import RULE
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.developer_libraries import why_users_lack
from wheelfix.rules.shared.rule import error_if


@RULE.check_each(topics.NEEDS)
def only_developers_have_it(context: Context, link: Link) -> Iterator[Proposal]:
    """Say why users lack a DLL such as the debug runtime, and how to build without it.

    It is a warning where a package that is not at hand could have the DLL, unlikely as that is.
    """
    if link.route in (Route.MISSING, Route.UNVERIFIED) and (said := why_users_lack(context, link)):
        is_accepted = link.optional or context.options.ignore_missing_dependencies
        severity = error_if(link.route is Route.MISSING and not is_accepted)
        yield RULE.found(severity, link.user, *said, subject=link.name)
