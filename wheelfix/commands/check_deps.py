"""check --deps: judge a wheel with the oldest and the newest releases that it may be given."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from wheelfix.commands.host_independent import host_independent
from wheelfix.grouping import grouped
from wheelfix.judging.verdict import Verdict, errors_among, graph_of, verdict_on
from wheelfix.judging.weighing import weigh
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.model.report import Finding, Severity
from wheelfix.model.symbol_names import namespace_of
from wheelfix.names import listing, normalise_project
from wheelfix.pipeline.contexts import context_of
from wheelfix.pipeline.fetching import Fetched, Fetcher
from wheelfix.pipeline.linked_projects import is_the_systems, outside_needs, with_projects
from wheelfix.pipeline.run import Run
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.required_projects import Required
from wheelfix.resolving.site.alternatives import variants_among
from wheelfix.rules import (
    external_library,
    loose_requirement,
    missing_library,
    symbol_version,
    undefined_symbol,
)

# The rules that report what a release lacks.
_OF_A_LACK = {
    module.RULE.name
    for module in (missing_library, external_library, undefined_symbol, symbol_version)
}
_Releases = Mapping[str, Fetched]


def with_fetched_requirements(run: Run, plain: Verdict) -> Verdict:
    """Judge a wheel again with its requirements' newest releases, and add the oldest ones' errors.

    `plain` is the verdict without them, and is returned if the wheel links to none.
    """
    # A new context has none of the active environment's projects.
    context = context_of(run, plain.context.contents)
    context = replace(context, ignores_in_use=plain.context.ignores_in_use)
    fetcher = Fetcher(run, context, _names_to_find(context))
    if not (newest := fetcher.releases(oldest=False)):
        return plain
    # If no release has any of the libraries, each of them may be the one that ought to.
    linked = fetcher.leading_to_libraries(newest)
    oldest = fetcher.releases(oldest=True, only=linked)
    linked = (linked | fetcher.leading_to_libraries(oldest)) or set(newest)
    known = set(map(_identity, errors_among(proposal.finding for proposal in plain.proposals)))
    verdict = _judge(context, newest)
    proposals = []
    for proposal in _without_other_variants(verdict, known):
        is_new = _is_a_lack(proposal, known)
        proposals.append(_blamed(proposal, newest, linked, "newest") if is_new else proposal)
    known.update(_identity(p.finding) for p in verdict.proposals if _is_a_lack(p, ()))
    proposals += _lacks_of_the_oldest(context, verdict.graph, oldest, newest, known)
    proposals += weigh(context, [_checked_with(oldest, newest, linked)])
    return verdict._replace(proposals=proposals)


def _names_to_find(context: Context) -> Iterator[str]:
    """Yield the linked libraries that a requirement may have."""
    for link in outside_needs(graph_of(context)):
        is_the_users = link.optional or is_the_systems(context, link)
        if not link.opened and (context.projects.ways_to(link.name) or not is_the_users):
            yield link.name


def _lacks_of_the_oldest(
    context: Context, graph: Graph, oldest: _Releases, newest: _Releases, known: Collection[object]
) -> Iterator[Proposal]:
    """Yield the errors on what the oldest releases lack, other than those that are `known`.

    `graph` is the wheel's with the newest releases.
    """
    if older := [name for name in oldest if _version(oldest, name) != _version(newest, name)]:
        # What only a newer release pulls in is not installed with the older one.
        others = {n: each for n, each in newest.items() if each.chain[0].project not in oldest}
        verdict = _judge(context, {**others, **oldest})
        lost = weigh(context, list(_lost_interfaces(graph, verdict, older)))
        verdict = verdict._replace(proposals=[*verdict.proposals, *lost])
        for proposal in _without_other_variants(verdict, known):
            if _is_a_lack(proposal, known):
                yield _blamed(proposal, oldest, older, "oldest")


def _lost_interfaces(newest: Graph, oldest: Verdict, older: Collection[str]) -> Iterator[Proposal]:
    """Report the symbols that the newest release of a project defines, and its oldest does not.

    The rules cannot tell if the oldest has none of that interface and needs libraries that were not
    fetched, since those might define anything. Files on which they found a lack are left out.
    """
    failing = {p.finding.file for p in oldest.proposals if _is_a_lack(p, ())}
    images = [binary.image for binary in oldest.graph.binaries]
    links = (
        k for k in newest.shipped_links if k.library and normalise_project(k.library.owner) in older
    )
    for user, its_links in grouped(links, lambda link: link.user).items():
        libraries = [link.library.image for link in its_links if link.library]
        lost = [
            symbol.label
            for symbol in user.image.imports
            if namespace_of(symbol.name) and any(each.defines(symbol) for each in libraries)
            if not any(image.defines(symbol) for image in images)
        ]
        if lost and user.label not in failing:
            problem = f"uses {listing(lost)}, which nothing loaded with it defines"
            yield undefined_symbol.RULE.error(user, problem, "", subject=lost[0])


def _judge(context: Context, releases: _Releases) -> Verdict:
    projects = {name: (each.contents, "") for name, each in releases.items()}
    return host_independent(verdict_on(with_projects(context, projects)))


def _version(releases: _Releases, project: str) -> str:
    return releases[project].contents.version if project in releases else ""


def _identity(finding: Finding) -> tuple[str, str | None, str]:
    return finding.rule, finding.file, finding.problem


def _is_a_lack(proposal: Proposal, known: Collection[object]) -> bool:
    """Is it an error on a missing library or symbol, other than those that are `known`?"""
    finding = proposal.finding
    is_a_lack = finding.severity is Severity.ERROR and finding.rule in _OF_A_LACK
    return is_a_lack and _identity(finding) not in known


def _without_other_variants(verdict: Verdict, known: Collection[object]) -> Iterator[Proposal]:
    """Yield the proposals, less the new errors on a file if another build of it has none.

    Such a wheel has a build for each release, and loads the one that fits.
    """
    failing = {p.finding.file for p in verdict.proposals if _is_a_lack(p, known)}
    labels = ({each.label for each in alike} for alike in variants_among(verdict.graph.shipped))
    spared = {label for alike in labels if alike - failing for label in alike}
    for proposal in verdict.proposals:
        if proposal.finding.file not in spared or not _is_a_lack(proposal, known):
            yield proposal


def _blamed(
    proposal: Proposal, releases: _Releases, projects: Collection[str], which: str
) -> Proposal:
    """Return an error, with the releases of `projects` that it was found with named in it."""
    named = [releases[name] for name in releases if name in projects]
    versions = listing((f"{each.chain[-1].project} {each.contents.version}" for each in named), 3)
    requirements = listing((_shown(each.chain[0]) for each in named), 3)
    when = f"when it is installed with {versions}, the {which} that {requirements} allows"
    problem = f"{proposal.finding.problem} {when}"
    remedy = f"Narrow {requirements} to the releases that the wheel works with."
    finding = replace(proposal.finding, problem=problem, remedy=remedy, fixable=False, cause="")
    return Proposal(finding)


def _shown(required: Required) -> str:
    return required.label if required.parsed.specifier else f"the requirement on {required.label}"


def _checked_with(oldest: _Releases, newest: _Releases, projects: Collection[str]) -> Proposal:
    """Return the note that says which releases the wheel was checked with."""
    texts = (
        f"{name} {' and '.join(dict.fromkeys(filter(None, versions)))}"
        for name in dict.fromkeys([*newest, *oldest])
        if name in projects
        for versions in [(_version(oldest, name), _version(newest, name))]
    )
    return loose_requirement.RULE.note(None, f"was checked with {'; '.join(texts)}")
