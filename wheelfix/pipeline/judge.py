"""Find what would stop a package's binaries from loading, before and after its repair."""

from dataclasses import replace

from wheelfix.archives.base import Package
from wheelfix.judging.verdict import Verdict, graph_of, verdict_on
from wheelfix.model.package import Contents
from wheelfix.pipeline.contexts import context_of
from wheelfix.pipeline.run import Run
from wheelfix.resolving.context.context import Context
from wheelfix.rules import unused_option
from wheelfix.systems.choice import choose_system


def judge_package(run: Run, package: Package) -> Verdict:
    """Run the rules on an opened input, and return its dependency graph and findings.

    The input may be one package, or an environment of many, such as a venv.
    """
    if not package.parts:
        return judge(run, package.contents)
    from wheelfix.pipeline.environment import judge_environment

    return judge_environment(run, package)


def judge(run: Run, contents: Contents) -> Verdict:
    """Simulate the loader on one package's contents, run the rules, and return the verdict."""
    context = context_of(run, contents)
    graph = graph_of(context)
    if context.target and context.traits.has_tags and context.installation.requirements:
        from wheelfix.pipeline.linked_projects import with_linked_projects

        if fuller := with_linked_projects(run, context, graph):
            return verdict_on(fuller)
    return verdict_on(context, graph)


def judge_again(first: Context, contents: Contents) -> Verdict:
    """Judge a package's repaired `contents`, with the settings of its pre-repair context `first`.

    --use-system is dropped and the unused-option rule is off, as the options have been applied.
    """
    # After the repair, an option that has done its work would look unused.
    ignore = (*first.options.ignore, unused_option.RULE.name)
    options = replace(first.options, use_system=(), dry_run=False, ignore=ignore)
    target = first.target
    if target and not contents.is_part_of_an_input:
        # Choose the system again, since the repaired package's tag may name fewer CPUs.
        target = choose_system(contents, options.plat) or target.for_contents(contents)
    return verdict_on(replace(first, contents=contents, options=options, target=target))
