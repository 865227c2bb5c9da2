"""check --deps: judge a wheel with the oldest and the newest releases that it may be given."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.version import Version

from wheelfix.commands.host_independent import host_independent
from wheelfix.grouping import grouped
from wheelfix.judging.verdict import Verdict, graph_of, verdict_on
from wheelfix.judging.weighing import weigh
from wheelfix.model.binary import Import
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph, Link, SharedObject
from wheelfix.model.report import Finding, Severity
from wheelfix.model.symbol_names import namespace_of
from wheelfix.names import listing, normalise_project
from wheelfix.pipeline.contexts import context_of
from wheelfix.pipeline.fetching import Fetched, Fetcher
from wheelfix.pipeline.linked_projects import is_the_systems, outside_needs, with_projects
from wheelfix.pipeline.run import Run
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.requirements import Required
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
_Identity = tuple[str, str | None, str]  # a finding's rule, file and problem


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
    # A library that no newest release has may be in the oldest of any project.
    linked = fetcher.leading_to_libraries(newest)
    oldest = fetcher.releases(oldest=True, only=linked if fetcher.has_all_in(newest) else None)
    # If no release has any of the libraries, each of them may be the one that ought to.
    linked = (linked | fetcher.leading_to_libraries(oldest)) or set(newest)
    older = {
        name for name in linked & set(oldest) if _version(oldest, name) != _version(newest, name)
    }
    with_newest = _judge(context, newest)
    with_oldest = _with_the_oldest(with_newest, context, oldest, newest) if older else with_newest
    of_the_newest, of_the_oldest = _lacks(with_newest), _lacks(with_oldest)
    # What is lacking with and without any release is no fault of a requirement.
    unrelated = _lacks(plain) & of_the_newest & of_the_oldest
    proposals = []
    for proposal in _without_other_variants(with_newest, unrelated):
        if _is_a_lack(proposal, unrelated):
            in_both = _identity(proposal.finding) in of_the_oldest
            blamed = _among(newest, linked if in_both else older)
            proposal = _blamed(proposal, blamed, "newest", has_a_fit=not in_both)
        proposals.append(proposal)
    for proposal in _without_other_variants(with_oldest, unrelated) if older else ():
        if _is_a_lack(proposal, of_the_newest):
            proposals.append(_blamed(proposal, _among(oldest, older), "oldest", has_a_fit=True))
    notes = [_checked_with(fetcher, oldest, newest, linked), *_spared(with_newest, with_oldest)]
    return with_newest._replace(proposals=[*proposals, *weigh(context, notes)])


def _names_to_find(context: Context) -> Iterator[str]:
    """Yield the linked libraries that a requirement may have."""
    for link in outside_needs(graph_of(context)):
        is_the_users = link.optional or is_the_systems(context, link)
        if not link.opened and (context.projects.ways_to(link.name) or not is_the_users):
            yield link.name


def _with_the_oldest(
    with_newest: Verdict, context: Context, oldest: _Releases, newest: _Releases
) -> Verdict:
    """Judge the wheel with the oldest releases, and the newest of the projects that have none."""
    older = [name for name in oldest if _version(oldest, name) != _version(newest, name)]
    # What only a newer release pulls in is not installed with the older one.
    others = {name: each for name, each in newest.items() if each.chain[0].project not in oldest}
    verdict = _judge(context, {**others, **oldest})
    lost = weigh(context, list(_lost_interfaces(with_newest.graph, verdict, older)))
    return verdict._replace(proposals=[*verdict.proposals, *lost])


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
        taken = _symbols_taken(user, its_links)
        lost = [s.label for s in taken if not any(image.defines(s) for image in images)]
        if lost and user.label not in failing:
            problem = f"uses {listing(lost)}, which nothing loaded with it defines"
            yield undefined_symbol.RULE.error(user, problem, "", subject=lost[0])


def _symbols_taken(user: SharedObject, links: Sequence[Link]) -> Iterator[Import]:
    """Yield the symbols with a namespace or a prefix that a binary gets by some of its links."""
    libraries = [link.library.image for link in links if link.library]
    for symbol in user.image.imports:
        if namespace_of(symbol.name) and any(each.defines(symbol) for each in libraries):
            yield symbol


def _judge(context: Context, releases: _Releases) -> Verdict:
    projects = {name: (each.contents, "") for name, each in releases.items()}
    return host_independent(verdict_on(with_projects(context, projects)))


def _version(releases: _Releases, project: str) -> str:
    return releases[project].contents.version if project in releases else ""


def _identity(finding: Finding) -> _Identity:
    return finding.rule, finding.file, finding.problem


def _is_a_lack(proposal: Proposal, known: Collection[object]) -> bool:
    """Is it an error on a missing library or symbol, other than those that are `known`?"""
    finding = proposal.finding
    is_a_lack = finding.severity is Severity.ERROR and finding.rule in _OF_A_LACK
    return is_a_lack and _identity(finding) not in known


def _lacks(verdict: Verdict) -> set[_Identity]:
    return {_identity(p.finding) for p in verdict.proposals if _is_a_lack(p, ())}


def _of_other_variants(verdict: Verdict) -> set[_Identity]:
    """Return the lacks of a file that another build of the same thing does not have.

    Such a wheel has a build for each release, and loads the one that fits. One build must lack
    nothing, apart from what all of them lack.
    """
    by_file = grouped(_lacks(verdict), lambda lack: lack[1])
    found = set[_Identity]()
    for alike in variants_among(verdict.graph.shipped):
        lacks = [by_file.get(each.label, []) for each in alike]
        problems = [{problem for _, _, problem in each} for each in lacks]
        if (shared := set.intersection(*problems)) in problems:
            found.update(lack for each in lacks for lack in each if lack[2] not in shared)
    return found


def _without_other_variants(verdict: Verdict, known: Collection[object]) -> Iterator[Proposal]:
    """Yield the proposals, less the errors `_of_other_variants` that are not `known`."""
    spared = _of_other_variants(verdict)
    for proposal in verdict.proposals:
        if _identity(proposal.finding) not in spared or not _is_a_lack(proposal, known):
            yield proposal


def _spared(*verdicts: Verdict) -> Iterator[Proposal]:
    """Yield a note on the files whose errors were left out, since that rests on their names."""
    lacks = (lack for verdict in verdicts for lack in _of_other_variants(verdict))
    if files := sorted({file for _, file, _ in lacks if file}):
        problem = (
            "is taken to have a build for each release, and to load the one that fits, since "
            f"{listing(files, 2)} would not load with every release"
        )
        yield loose_requirement.RULE.unverified(None, problem, subject=files[0])


def _among(releases: _Releases, projects: Collection[str]) -> list[Fetched]:
    """Return the releases of `projects` or, if there is none of those, all."""
    return [each for name, each in releases.items() if name in projects] or [*releases.values()]


def _blamed(proposal: Proposal, named: Sequence[Fetched], which: str, has_a_fit: bool) -> Proposal:
    """Return an error, with the releases that it was found with named in it.

    `has_a_fit` says that the release at the other end of the admitted range has what is lacking.
    """
    versions = listing((f"{each.chain[-1].project} {each.contents.version}" for each in named), 3)
    requirements = listing((_shown(each.chain[0]) for each in named), 3)
    when = f"when it is installed with {versions}, the {which} that {requirements} allows"
    remedy = f"Narrow {requirements} to the releases that the wheel works with."
    if not has_a_fit:
        remedy = "Require the release that the wheel was built against, or rebuild the wheel."
    elif all(each.chain[1:] for each in named):
        projects = listing((each.chain[-1].project for each in named), 3)
        remedy = f"Add a requirement on {projects} that admits only releases which work."
    problem = f"{proposal.finding.problem} {when}"
    finding = replace(proposal.finding, problem=problem, remedy=remedy, fixable=False, cause="")
    return Proposal(finding)


def _shown(required: Required) -> str:
    return required.label if required.parsed.specifier else f"the requirement on {required.label}"


def _checked_with(
    fetcher: Fetcher, oldest: _Releases, newest: _Releases, projects: Collection[str]
) -> Proposal:
    """Return the note that says which releases the wheel was checked with, and which it was not."""
    checked, passed_over = [], []
    for name, each in {**newest, **oldest}.items():
        if name in projects:
            versions = dict.fromkeys(filter(None, (_version(oldest, name), _version(newest, name))))
            checked.append(f"{name} {' and '.join(versions)}")
            # What an indirect requirement admits depends on the release that has it.
            admitted = [] if each.chain[1:] else fetcher.admitted(each.chain[0].parsed)
            ends = {*admitted[:1], *admitted[-1:]} - set(map(Version, versions))
            passed_over += [f"{name} {version}" for version in sorted(ends)]
    problem = f"was checked with {'; '.join(checked)}"
    if not passed_over:
        return loose_requirement.RULE.note(None, problem)
    problem += f", but not with {listing(passed_over, 3)}, which pip would not take"
    remedy = "The cause is a constraint in pip's settings, or the release's Requires-Python."
    return loose_requirement.RULE.unverified(None, problem, remedy)
