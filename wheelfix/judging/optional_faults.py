"""Turn the errors of `check` into warnings where they concern only an optional part of a wheel."""

import posixpath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from wheelfix.grouping import grouped
from wheelfix.judging.verdict import Verdict
from wheelfix.judging.weighing import as_optional
from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Link, LoadGroup, Location, SharedObject
from wheelfix.model.group_query import from_links
from wheelfix.model.report import Finding, Route, Severity
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.site.audience import Audience, Users, with_dependents
from wheelfix.resolving.site.wrappers import wrapper_of
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.developer_libraries import developers_family
from wheelfix.rules.shared.likely_providers import likely_provider
from wheelfix.rules.shared.module_files import Importers

_OF_LIBRARIES = ("missing-library", "external-library", "dlopen-library", "unreachable-library")
_OF_THE_TAG = ("symbol-version", "deployment-target")
# With one of these faults, a part still works on the machines that have what it needs.
_OF_SOME_MACHINES = (*_OF_THE_TAG, "unsafe-search-path")
# With one of these, it works for nobody.
_OF_EVERY_MACHINE = (
    *("unreachable-library", "missing-library", "external-library", "undefined-symbol"),
    *("python-abi", "python-module", "invalid-binary", "page-alignment", "static-tls"),
    *("wrong-architecture", "code-signature", "duplicate-rpath", "soname-clash"),
)
_Need = tuple[str, str]  # a binary's label, and the name by which it needs a library


def with_optional_faults(verdict: Verdict) -> Verdict:
    """Return the verdict, with a warning for each error that most of the wheel's users never hit.

    An error stays one if the settings ask for that, or if importing the package or running one of
    its commands would hit it.
    """
    faults = _Faults(verdict)
    eased: dict[Finding, Finding] = {}
    for alike in grouped(faults.errors, faults.cause_of).values():
        eased.update(faults.eased(alike))
    on_the_tag = [error for error in faults.errors if error.rule in _OF_THE_TAG]
    is_tag_true_for_most = bool(on_the_tag) and all(error in eased for error in on_the_tag)
    proposals = []
    for proposal in verdict.proposals:
        finding = proposal.finding
        is_on_the_tag = finding.rule == "platform-tag" and _may_be_eased(verdict.context, proposal)
        if is_on_the_tag and is_tag_true_for_most:
            eased[finding] = _warning(finding, "", ", for the sake of an optional part")
        if not faults.repeats_a_lack(finding) or finding not in eased:
            proposals.append(proposal._replace(finding=eased.get(finding, finding)))
    return verdict._replace(proposals=proposals)


def with_known_failures(verdict: Verdict, tested: Sequence[Finding]) -> list[Finding]:
    """Return the findings of --test, with a warning for each optional part that failed to load."""
    context, graph = verdict.context, verdict.graph
    findings = [proposal.finding for proposal in verdict.proposals]

    def failing(is_wanted: Callable[[Finding], bool]) -> set[str]:
        files = {finding.file for finding in findings if is_wanted(finding)}
        faulty = (binary for binary in graph.binaries if binary.label in files)
        return {binary.label for binary in with_dependents(graph, faulty)}

    spared = failing(lambda f: f.optional and f.rule in _OF_EVERY_MACHINE)
    spared -= failing(lambda f: f.severity is Severity.ERROR)
    return [
        _warning(each) if each.file in spared and _may_be_eased(context, Proposal(each)) else each
        for each in tested
    ]


def _may_be_eased(context: Context, proposal: Proposal) -> bool:
    """Is it an error by its rule's own judgement, and not one that a setting asks for?"""
    finding = proposal.finding
    if finding.severity is not Severity.ERROR or proposal.refusal or proposal.requested:
        return False
    if finding.rule in _OF_THE_TAG and context.options.plat not in (None, "auto"):
        return False
    return context.policy.rules.get(finding.rule, "auto") == "auto"


def _warning(error: Finding, before: str = "is an optional part, and ", after: str = "") -> Finding:
    problem, cause = (text and before + text + after for text in (error.problem, error.cause))
    return replace(as_optional(error), problem=problem, cause=cause)


def _left_to(project: str, error: Finding) -> Finding:
    return replace(
        as_optional(error),
        problem=f"needs {error.subject}, and loads only if {project} brings that",
        cause=f"loads only if {project} brings the libraries that it needs",
        remedy="To verify that, pass the wheel that has the library to --with.",
    )


class _Faults:
    """Tells which binaries each error keeps from loading, and whether their users are few."""

    def __init__(self, verdict: Verdict) -> None:
        self._context, self._graph = context, graph = verdict.context, verdict.graph
        self._files = grouped(graph.shipped, lambda binary: binary.label)
        self._unmet = {(k.user.label, k.name): k for k in graph.links if k.route.fails}
        self._entries = {group.entry for group in graph.groups}
        self._linked = {(k.user.label, k.name) for k in graph.links if not k.opened}
        self.errors = [
            proposal.finding
            for proposal in verdict.proposals
            if _may_be_eased(context, proposal) and proposal.finding.file in self._files
            if self._most_users(proposal.finding) is not None
        ]

    def cause_of(self, error: Finding) -> str:
        """Return what errors have in common if one cure serves for them all."""
        return error.subject if self._is_a_lack(error) else error.rule

    def repeats_a_lack(self, finding: Finding) -> bool:
        """Is it about opening a library that the same binary also links to?"""
        return finding.rule == "dlopen-library" and (finding.file, finding.subject) in self._linked

    def eased(self, alike: Sequence[Finding]) -> Iterable[tuple[Finding, Finding]]:
        """Yield each of the errors with one cause that is only a warning, and that warning."""
        victims = {}
        for error in alike:
            if wrapper := self._wrapper_for(error):
                yield error, _warning(error, "", f", unless {wrapper} gives it one")
            elif project := self._likely_provider(error):
                yield error, _left_to(project, error)
            else:
                victims[error] = self._victims(error) - self._spare_builds
        users = self._audience.of({binary for each in victims.values() for binary in each})
        for error, binaries in victims.items():
            most = max(map(users.__getitem__, binaries), default=Users.NONE)
            if most <= (self._most_users(error) or Users.NONE):
                yield error, self._to_install(error) if self._is_a_lack(error) else _warning(error)

    def _most_users(self, error: Finding) -> Users | None:
        """Return how many users may load the file for the error to be a warning, if any."""
        if self._is_a_lack(error) or error.rule in _OF_SOME_MACHINES:
            return Users.SOME
        if self._is_left_by_a_repair(error):
            return None
        return Users.NONE if error.rule in _OF_EVERY_MACHINE else None

    def _need_of(self, error: Finding) -> Link | None:
        is_on_a_need = error.rule in _OF_LIBRARIES
        return self._unmet.get((error.file or "", error.subject)) if is_on_a_need else None

    def _is_a_lack(self, error: Finding) -> bool:
        """Is it about a linked library that is not in the wheel, and that a user could install?"""
        link = self._need_of(error)
        if not link or (error.file, error.subject) not in self._linked:
            return False
        if developers_family(self._context, link.name):
            return False
        is_outside = link.route is Route.MISSING or link.leads_to(Location.COPY)
        # A name with a repair tool's hash was once in the wheel, and is nowhere else.
        return is_outside and not self._has_a_hash(posixpath.basename(link.name))

    def _is_left_by_a_repair(self, error: Finding) -> bool:
        """Did a repair tool rename or move a library, and so break a binary that it overlooked?

        A library that needs one by its new name may find it loaded already, unlike a program.
        """
        link = self._need_of(error)
        if not link or not link.library or not self._has_a_hash(link.library.file_name):
            return False
        is_renamed = not self._has_a_hash(posixpath.basename(link.name))
        return link.route is Route.UNREACHABLE and (is_renamed or link.user.is_program)

    def _has_a_hash(self, name: str) -> bool:
        return self._context.naming.original_names(name)[0] != name

    def _victims(self, error: Finding) -> set[SharedObject]:
        """Return the binaries that cannot be loaded by themselves because of the error."""
        victims = with_dependents(self._graph, self._files[error.file or ""])
        if groups := self._groups_that_fail(error):
            # A library may be out of reach from some entry points only.
            return (victims - self._entries) | {group.entry for group in groups}
        return victims

    def _groups_that_fail(self, error: Finding) -> list[LoadGroup]:
        is_on_a_need = self._need_of(error) is not None
        return self._groups.get((error.file or "", error.subject), []) if is_on_a_need else []

    @cached_property
    def _groups(self) -> dict[_Need, list[LoadGroup]]:
        """For each unmet need, the load groups in which it is unmet."""
        unmet = from_links(lambda link: (link.user.label, link.name) if link.route.fails else None)
        groups: dict[_Need, list[LoadGroup]] = {}
        for group in self._graph.groups:
            for need in unmet.of(group):
                groups.setdefault(need, []).append(group)
        return groups

    def _wrapper_for(self, error: Finding) -> str:
        """Return a script that sets the search path wherever a library is out of reach, or ""."""
        groups = self._groups_that_fail(error) if error.rule == "unreachable-library" else []
        wrappers = [self._wrappers.get(group.root, "") for group in groups]
        return min(wrappers, default="")

    def _likely_provider(self, error: Finding) -> str:
        entries = [group.root for group in self._groups_that_fail(error)]
        if not entries or not self._is_a_lack(error) or self._lacks_only_runtimes:
            return ""
        return likely_provider(self._context, error.subject, entries)

    @cached_property
    def _lacks_only_runtimes(self) -> bool:
        """Are all the lacking libraries well-known ones, which no project can be taken to bring?"""
        names = (posixpath.basename(e.subject) for e in self.errors if self._is_a_lack(e))
        entries = (self._context.policy.libraries.families_of([name]) for name in names)
        return all(any("*" not in family.match for family in families) for families in entries)

    @cached_property
    def _spare_builds(self) -> set[SharedObject]:
        return Importers(self._context, self._graph).spare_builds()

    @cached_property
    def _wrappers(self) -> dict[SharedObject, str]:
        return wrapper_of(self._context, self._graph.shipped)

    @cached_property
    def _audience(self) -> Audience:
        faulty = (binary for error in self.errors for binary in self._files[error.file or ""])
        return Audience(self._context, self._graph, with_dependents(self._graph, faulty))

    def _to_install(self, error: Finding) -> Finding:
        name = error.subject
        remedy = f"Tell its users to install {posixpath.basename(name)}. "
        if error.fixable:
            remedy += error.remedy
        else:
            remedy += f"`wheelfix repair` needs --lib-path DIR, or {option('--exclude', name)}."
        problem = f"is an optional part, which loads only where the user has {name}"
        return replace(as_optional(error), problem=problem, remedy=remedy, cause="")
