"""GPU driver libraries, which must come from the user's machine, and what would hide them."""

from collections.abc import Iterator

from wheelfix.model.fixes import DropSearchPath, Proposal
from wheelfix.model.graph import Graph, Link, Location
from wheelfix.model.report import Route
from wheelfix.names import without_hashes
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.search_order import is_stub_directory
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Rule, error_if
from wheelfix.rules.shared.topics import SearchPath
from wheelfix.rules.unsafe_search_path import REMOVES_IT

RULE = Rule(
    name="driver-library",
    summary="A GPU driver library or its stub in the package, or a stub directory on a search path",
    symptom="CUDA driver is a stub library; or a driver and library version mismatch.",
    cause="The driver's libraries must come from the user's machine, and this copy hides them.",
    fix=(
        "repair removes stub directories from search paths, and never copies a driver library. "
        "Take one that is already in the package out of the build."
    ),
    rank=110,
)


@RULE.check_each(topics.SEARCH_PATHS)
def stub_directory(context: Context, search_path: SearchPath) -> Iterator[Proposal]:
    """Report a search path into a directory of link-time GPU driver stubs, such as CUDA's."""
    binary, entry = search_path
    if is_stub_directory(entry):
        problem = f"searches {entry}, whose link-time stubs would hide the real driver"
        yield RULE.error(binary, problem, REMOVES_IT, DropSearchPath(binary, entry), subject=entry)


@RULE.check(topics.SAME_NAMES)
def in_the_package(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a GPU driver library, or a link-time stub of one, that the package holds."""
    used = {link.library for link in graph.shipped_links}
    for binary in context.files.own:
        names = (binary.file_name, binary.image.linkage.name or "")
        if not any(context.is_driver(without_hashes(name)) for name in names):
            continue
        if is_stub_directory(binary.directory) and binary not in used:
            yield RULE.note(binary, "is a link-time stub, which nothing here loads")
            continue
        # A package whose libraries are private, such as a wheel, ships one only to load it. So this
        # is an error there even if no binary links to the library.
        severity = error_if(binary in used or not context.traits.libraries_are_public)
        problem = "is a GPU driver library or a stub of one, and would hide the user's own"
        remedy = "Leave it out of the package, and link to the driver by its own name."
        yield RULE.found(severity, binary, problem, remedy)


@RULE.check(topics.SAME_NAMES)
def stubs_on_the_site(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a link-time stub on this machine that a binary finds before the real GPU driver."""
    for link in graph.shipped_links:
        library = link.library
        if not library or library.location is not Location.SITE:
            continue
        if context.policy.libraries.is_stub(link.name, library.member.size):
            problem = f"finds the link-time stub {library.label} before the real driver"
            remedy = "Move the stub out of that directory."
            yield RULE.error(link.user, problem, remedy, subject=link.name)


@RULE.check_each(topics.LEFT_OUTSIDE)
def left_to_the_driver(context: Context, link: Link) -> Iterator[Proposal]:
    """Note each needed library that the user's GPU driver provides."""
    if link.route is Route.DRIVER:
        problem = f"needs {link.name}, which the user's GPU driver provides. It is never copied"
        yield RULE.note(link.user, problem, subject=link.name)
