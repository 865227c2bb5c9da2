"""Identical copies of a library."""

import posixpath
from collections.abc import Iterator

from wheelfix.grouping import grouped
from wheelfix.model.fixes import Proposal, Symlink
from wheelfix.model.graph import Graph
from wheelfix.model.package import Member
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.rule import Rule

RULE = Rule(
    name="duplicate-library",
    summary="Identical copies of one library, where symlinks were meant",
    scope="A warning.",
    symptom="A larger package, and perhaps two copies of the library's state in one process.",
    cause="Something that followed symlinks copied the files.",
    fix="Outside wheels, pass --link-duplicates. In a wheel, ship only the name that is needed.",
    rank=100,
)


@RULE.check(topics.SAME_NAMES)
def identical_copies(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each set of libraries in the package that have identical bytes.

    Hard links are left out, as are copies in different projects, and on Windows copies of one name
    in several folders.
    """
    if context.traits.libraries_are_public and not context.loader.has_search_paths:
        # Windows has no symlinks to offer, and other packages may link to each of the names.
        return
    libraries = {b.path: b.member for b in context.files.own if b.is_library}
    files = [member for member in libraries.values() if member.sha256 and not member.hard_link_to]
    for copies in grouped(files, lambda m: (m.sha256, _unlisted_project(context, m))).values():
        # Windows has no search paths, so each folder of programs needs its own copy. Only copies
        # under different names are reported there.
        names = {context.naming.original_names(posixpath.basename(m.path))[0] for m in copies}
        if len(copies) > 1 and (context.loader.has_search_paths or len(names) > 1):
            yield _describe(context, copies)


def _unlisted_project(context: Context, member: Member) -> str:
    """Return the path of the file's top folder in site-packages, as a stand-in for its project.

    The caller compares only files with the same result, since two projects may each have a copy.
    Return "" outside site-packages, and for an archive or an installed package, which is known to
    be one project.
    """
    top, site, rest = member.path.rpartition("/site-packages/")
    if not site or context.traits.is_installed or context.traits.is_one_file:
        return ""
    return f"{top}/{rest.partition('/')[0]}"


def _describe(context: Context, copies: list[Member]) -> Proposal:
    original = max(copies, key=lambda member: len(posixpath.basename(member.path)))
    others = [member for member in copies if member is not original]
    problem = f"has identical copies: {listing((member.name for member in others), 3)}"
    if not context.traits.allows_symlinks:
        return RULE.warning(original.name, problem, "Ship only the name that is needed.")
    fixes = [Symlink(m.path, original.path) for m in others if _may_link(context, m, original)]
    remedy = "Pass --link-duplicates to make them symlinks."
    return RULE.warning(original.name, problem, remedy, *fixes, requested=True)


def _may_link(context: Context, copy: Member, original: Member) -> bool:
    """Was --link-duplicates given, and would a symlink to the original work as the copy does?"""
    layout = context.contents.layout
    if layout.is_in_site_packages(copy.path) != layout.is_in_site_packages(original.path):
        # A symlink into or out of site-packages would dangle in the archive, or with another
        # Python.
        return False
    # A loader that resolves the symlink would start the copy's search paths elsewhere.
    is_beside = posixpath.dirname(copy.path) == posixpath.dirname(original.path)
    return context.options.link_duplicates and (is_beside or not context.loader.resolves_symlinks)
