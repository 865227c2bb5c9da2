"""Search paths that are empty or relative, or that lead to a directory of the build machine."""

import os
from collections.abc import Iterator

from wheelfix.model.fixes import DropSearchPath, Proposal
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.model.report import Severity
from wheelfix.names import listing
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.search_order import is_stub_directory
from wheelfix.resolving.context.tree import is_under
from wheelfix.resolving.search.lookup import bazel_farm
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.opened_by_path import OpenedByPath
from wheelfix.rules.shared.rule import Rule, error_if

RULE = Rule(
    name="unsafe-search-path",
    summary="An empty or relative search path, or a build directory",
    scope="A build directory is a warning.",
    symptom="Libraries load from the working directory, or from a path that anyone might create.",
    cause="A stray colon, or a search path that only the build needed.",
    fix="repair removes the entry. --add-rpath keeps one.",
    rank=50,
)

REMOVES_IT = "`wheelfix repair` removes it."


@RULE.check(topics.SEARCH_PATHS)
def unsafe_entries(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report each search path entry that is empty or relative, or that the build left behind."""
    opened = OpenedByPath(context, graph)
    for binary, entry in topics.search_paths(context, graph):
        yield from _unsafe_entry(context, opened, binary, entry)


def _unsafe_entry(
    context: Context, opened: OpenedByPath, binary: SharedObject, entry: str
) -> Iterator[Proposal]:
    """Yield the finding, if any, on one search path entry of a binary.

    Its fix removes the entry, unless dlopen may still need that directory on this machine.
    """
    if not context.options.sanitize_rpaths or context.asked_for(entry) or is_stub_directory(entry):
        return
    if not context.loader.is_anchored(entry):
        what = f"the relative search path {entry}" if entry else "an empty search path entry"
        problem = f"has {what}, which makes the loader search the working directory"
        severity = error_if(bool(entry) or context.loader.searches_empty_entry)
    elif not _is_left_by_the_build(context, binary, entry):
        return
    elif _may_be_in_use(context, entry):
        problem = f"searches {entry}, which is outside the environment"
        remedy = "It exists here and may be in use, so `wheelfix repair` keeps it."
        yield RULE.warning(binary, problem, remedy, subject=entry)
        return
    elif libraries := opened.libraries(binary, entry):
        problem = f"searches {entry} on this machine, and may open {listing(libraries, 2)} there"
        shipping = option("--include", f"{entry}/{libraries[0]}")
        remedy = f"`wheelfix repair` keeps the path. To ship the library instead, pass {shipping}."
        yield RULE.warning(binary, problem, remedy, subject=entry)
        return
    else:
        problem = f"searches {entry}, a directory of the build machine"
        severity = Severity.WARNING
    fix = DropSearchPath(binary, entry)
    # Bazel writes one such path for each library, and each is a few lines long.
    is_bazels = severity is Severity.WARNING and bazel_farm(entry)
    cause = "searches Bazel's _solib directories, which only the build has" if is_bazels else ""
    yield RULE.found(severity, binary, problem, REMOVES_IT, fix, subject=entry, cause=cause)


def _is_left_by_the_build(context: Context, binary: SharedObject, entry: str) -> bool:
    """Does the search path lead to a directory of the build machine that users will not have?

    Examples are a build directory, and a Bazel _solib path that leads nowhere. False for the
    package's own directories and the system's. If the package is to run on this machine, also False
    for a directory that exists, unless it belongs to the build.
    """
    if not entry.startswith("/"):
        return bool(bazel_farm(entry)) and not _leads_somewhere(context, binary, entry)
    if is_under(context.relocated(entry), context.contents.root):
        return False
    if any(is_under(entry, directory) for directory in context.contents.build.build_directories):
        return True
    if context.build_environment_of(entry):
        return True
    if context.platform.is_listed(f"{entry.rstrip('/')}/"):
        return False  # the system's own directory
    if not context.sees_this_machine:
        return True
    directory, sysroot = context.loader.fixed_part(entry), context.options.sysroot or ""
    return not any(map(context.tree.is_directory, (directory, sysroot + directory)))


def _may_be_in_use(context: Context, entry: str) -> bool:
    """Is the package already installed here, and the search path an existing absolute directory?

    dlopen may then find something by it, so a repair keeps it.
    """
    directory = context.loader.fixed_part(entry)
    return context.traits.is_installed and entry.startswith("/") and os.path.isdir(directory)


def _leads_somewhere(context: Context, binary: SharedObject, entry: str) -> bool:
    """Does a search path of one of the package's own binaries lead to an existing directory?"""
    directory = context.loader.expand(entry, binary.directory)
    return binary.in_package and context.tree.is_directory(directory)
