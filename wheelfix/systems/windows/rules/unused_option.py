"""Options that ask for what a PE file cannot have."""

from collections.abc import Iterator

from wheelfix.formats.pe.names import TAGS
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.names import matches_any
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.inapplicable_options import is_or_takes_wheels
from wheelfix.rules.unused_option import RULE, without_effect


@RULE.check(topics.DECLARATIONS)
def add_rpath(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of each --add-rpath, since Windows has no search paths."""
    for entry in context.options.add_rpath:
        problem = f"is for Windows, which has no search paths, so {entry} of --add-rpath is unused"
        yield RULE.warning(None, problem, "Leave its DLLs outside with --exclude.", subject=entry)


@RULE.check(topics.DECLARATIONS)
def plat(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report a --plat that is not a Windows tag, or that is given for a package with no tags."""
    asked = context.options.plat or "auto"
    if asked not in ("auto", *TAGS.values()):
        yield from without_effect(context, "plat", "is for Windows")
    elif asked != "auto" and not context.traits.has_tags:
        yield from without_effect(context, "plat", "has no tags")


@RULE.check(topics.DECLARATIONS)
def for_wheels(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report --namespace-pkg and --custom-patch for a package that gets no import hook."""
    if not is_or_takes_wheels(context):
        for name in ("namespace_pkg", "custom_patch"):
            yield from without_effect(context, name, "gets no import hook")


@RULE.check(topics.DECLARATIONS)
def extract_dir(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Report delvewheel's --extract-dir, whose user may expect to find files there."""
    yield from without_effect(context, "extract_dir", "is never unpacked")


@RULE.check(topics.DECLARATIONS)
def no_mangle(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Note each --no-mangle glob that matches no DLL that the package needs."""
    for glob in context.options.no_mangle:
        if not any(matches_any(link.name, [glob]) for link in graph.links):
            problem = f"needs no DLL that matches {option('--no-mangle', glob)}"
            yield RULE.note(None, problem, "Check its spelling.", subject=glob)
