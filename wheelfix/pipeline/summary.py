"""Turn the internal result of judging a package into the public PackageReport."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from wheelfix.judging.verdict import Verdict, errors_among, findings_on
from wheelfix.model.binary import Image
from wheelfix.model.cpu_levels import FAMILIES, LEVELS, rank
from wheelfix.model.graph import Graph, Location, SharedObject
from wheelfix.model.package import Contents
from wheelfix.model.report import (
    BinaryInfo,
    Dependency,
    Finding,
    PackageReport,
    Severity,
    SizeChange,
    Status,
)
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics


def summarise(path: Path, verdict: Verdict) -> PackageReport:
    """Return a judged package's public report: its status, findings, tags and binaries.

    `check` gives this report, and `repair` adds to it.
    """
    contents = verdict.context.contents
    findings = by_severity(proposal.finding for proposal in verdict.proposals)
    best, reasons = _best_tag(verdict)
    binaries = tuple(_binaries(verdict.graph))
    report = PackageReport(
        input=path,
        status=Status.FAILED if errors_among(findings) else Status.OK,
        policy=verdict.context.policy.name,
        findings=findings,
        input_tags=contents.platforms,
        best_tag=best,
        best_tag_reasons=reasons,
        input_size=path.stat().st_size if contents.traits.is_one_file else total_size(contents),
        binaries=binaries,
        binaries_examined=len({binary.file for binary in binaries if binary.in_package}),
        cpu_levels=_cpu_levels(verdict),
    )
    return _with_gpus(report, verdict.context, verdict.graph)


def _cpu_levels(verdict: Verdict) -> tuple[str, ...]:
    """Return, for each family of CPUs, the newest level that a binary of every user needs."""
    graph, needed = verdict.graph, set()
    if any(binary.image.cpu_need for binary in graph.shipped):
        from wheelfix.rules.shared.cpu_variants import audience_of

        needs = audience_of(verdict.context, graph).needs(graph)
        needed = {need.level for need in needs.values() if need.is_confirmed}
    families = {FAMILIES.get(binary.image.arch) for binary in graph.shipped}
    return tuple(
        max(needed.intersection(levels), key=rank, default=levels[0])
        for family, levels in LEVELS.items()
        if family in families
    )


def total_size(contents: Contents) -> int:
    """Return the uncompressed size in bytes of a package's files, without its symlinks."""
    return sum(member.size for member in contents.members.values() if member.link is None)


def by_severity(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Sort findings with errors first and, within a severity, the unfixable ones first."""
    order = list(Severity)
    return tuple(sorted(findings, key=lambda f: (order.index(f.severity), f.fixable)))


def _best_tag(verdict: Verdict) -> tuple[str | None, tuple[str, ...]]:
    context = verdict.context
    if context.target and context.traits.has_tags and context.files.own:
        return context.platform.best_tag(verdict.graph)
    return None, ()


def _binaries(graph: Graph) -> Iterator[BinaryInfo]:
    entries = {group.entry for group in graph.groups}
    needs: dict[SharedObject, dict[Dependency, None]] = {}
    for link in graph.links:
        library = link.library
        provider = library.label if library and library.location is not Location.PROMISED else None
        dependency = Dependency(link.name, link.route, provider, link.opened)
        needs.setdefault(link.user, {})[dependency] = None
    for binary in (*graph.binaries, *graph.dropped):
        if binary.location is not Location.PROMISED:
            image = binary.image
            yield BinaryInfo(
                file=binary.label,
                arch=image.arch,
                role=image.role.value,
                in_package=binary.in_package,
                entry_point=binary in entries,
                size=binary.member.size,
                name=image.linkage.name,
                search_paths=image.linkage.search_paths,
                search_kind=image.search_tag,
                dependencies=tuple(needs.get(binary, ())),
                cpu_level=_cpu_level(image),
            )


def _cpu_level(image: Image) -> str | None:
    if image.cpu_need and image.cpu_need.is_confirmed:
        return image.cpu_need.level
    return LEVELS[FAMILIES[image.arch]][0] if image.arch in FAMILIES else None


def _with_gpus(report: PackageReport, context: Context, graph: Graph) -> PackageReport:
    """Return the report with the GPUs that the package and each of its binaries serve."""
    with_code = [binary for binary in (*graph.binaries, *graph.dropped) if binary.image.gpu_code]
    if not with_code:
        return report
    from wheelfix.rules.shared.gpu_coverage import Coverage, targets_of

    coverage = Coverage(context, with_code)
    by_file = {binary.label: binary for binary in with_code}
    binaries = tuple(
        replace(info, gpus=targets_of(binary), partial_gpus=coverage.partly_served(binary))
        if (binary := by_file.get(info.file))
        else info
        for info in report.binaries
    )
    shipped = Coverage(context, graph.shipped)
    gpus, partial = targets_of(*shipped.binaries), shipped.partly_served(*shipped.binaries)
    return replace(report, binaries=binaries, gpus=gpus, partial_gpus=partial)


def size_changes(
    before: Contents, after: Contents, stored: Mapping[str, int], written: Mapping[str, int]
) -> Iterator[SizeChange]:
    """Yield the size before and after of every binary, and of any other file that changed size.

    A file's size is its compressed size, from `stored` for the input and `written` for the result.
    A file that is not listed there has its uncompressed size.
    """

    def sizes(contents: Contents, compressed: Mapping[str, int]) -> dict[str, int]:
        # A new version renames the .dist-info and .data folders, so their files are matched without
        # the version.
        tails = {_without_version(name): size for name, size in compressed.items()}
        files = (member for member in contents.members.values() if member.link is None)
        return {m.name: tails.get(_without_version(m.name), m.size) for m in files}

    old, new = sizes(before, stored), sizes(after, written)
    binaries = {member.name for member in before.members.values() if member.binary}
    for name in sorted(old.keys() | new.keys()):
        if name in binaries or old.get(name) != new.get(name):
            yield SizeChange(name, old.get(name, 0), new.get(name, 0))


def _without_version(name: str) -> str:
    """Return a path in a wheel, less the project and version of a .dist-info or .data folder."""
    top, slash, rest = name.partition("/")
    if slash and top.endswith((".dist-info", ".data")):
        return f"{top.rpartition('.')[2]}/{rest}"
    return name


def with_final_notes(report: PackageReport, context: Context) -> PackageReport:
    """Return the report with the findings that must come last, such as on an unused --ignore.

    These are the findings of `topics.END`. Call this after every other step, since any earlier
    finding may be the one that an --ignore matches.
    """
    notes = findings_on(context, topics.END, frozenset(context.ignores_in_use))
    return replace(report, findings=(*report.findings, *notes))
