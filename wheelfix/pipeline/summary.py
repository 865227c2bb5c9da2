"""Turn a judgement into the public report."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from wheelfix.model.binary import Format
from wheelfix.model.graph import Graph, Module, Origin
from wheelfix.model.package import Contents, Kind
from wheelfix.model.report import (
    BinaryInfo,
    Dependency,
    Finding,
    PackageReport,
    Severity,
    SizeChange,
    Status,
)
from wheelfix.pipeline.judge import Judgement
from wheelfix.resolving.analysis import Analysis
from wheelfix.rules.linux_fit import Fit
from wheelfix.rules.macos_tags import best_tag


def summarise(path: Path, judgement: Judgement) -> PackageReport:
    """The report of `check`, which `repair` adds to."""
    contents, analysis = judgement.contents, judgement.analysis
    findings = by_severity(diagnosis.finding for diagnosis in judgement.diagnoses)
    best, reasons = _best_tag(analysis) if analysis else (None, ())
    is_file = contents.kind is not Kind.DIRECTORY
    return PackageReport(
        input=path,
        status=Status.FAILED if any(f.severity is Severity.ERROR for f in findings) else Status.OK,
        policy=judgement.policy.name,
        findings=findings,
        input_tags=contents.platforms,
        best_tag=best,
        best_tag_reasons=reasons,
        input_size=path.stat().st_size if is_file else total_size(contents),
        binaries=tuple(_binaries(analysis.graph)) if analysis else (),
    )


def total_size(contents: Contents) -> int:
    return sum(member.size for member in contents.members.values() if member.link is None)


def by_severity(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Within each, what a repair cannot fix comes first."""
    order = list(Severity)
    return tuple(sorted(findings, key=lambda f: (order.index(f.severity), f.fixable)))


def _best_tag(analysis: Analysis) -> tuple[str | None, tuple[str, ...]]:
    scene = analysis.scene
    if scene.contents.kind is not Kind.WHEEL or not scene.files.own:
        return None, ()
    if scene.target.format is Format.MACHO:
        return best_tag(analysis)
    fit = Fit(analysis)
    return fit.best.name if fit.best else f"linux_{scene.target.archs[0]}", fit.reasons()


def _binaries(graph: Graph) -> Iterator[BinaryInfo]:
    entries = {load.entry for load in graph.loads}
    needs: dict[Module, dict[Dependency, None]] = {}
    for link in graph.links:
        target = link.target
        provider = target.label if target and target.origin is not Origin.PROMISED else None
        dependency = Dependency(link.name, link.route, provider, link.opened)
        needs.setdefault(link.module, {})[dependency] = None
    for module in (*graph.modules, *graph.dropped):
        if module.origin is not Origin.PROMISED:
            image = module.image
            is_elf = module.binary.format is Format.ELF
            yield BinaryInfo(
                file=module.label,
                arch=image.arch,
                role=image.role.value,
                in_package=module.origin is Origin.PACKAGE,
                entry_point=module in entries,
                size=module.member.size,
                name=image.linkage.name,
                search_paths=image.linkage.search_paths,
                search_kind=image.linkage.search_kind.upper() if is_elf else "LC_RPATH",
                dependencies=tuple(needs.get(module, ())),
            )


def size_changes(
    before: Contents, after: Contents, stored: Mapping[str, int], written: Mapping[str, int]
) -> Iterator[SizeChange]:
    """`stored` and `written` are compressed sizes, where the format has them."""

    def sizes(contents: Contents, compressed: Mapping[str, int]) -> dict[str, int]:
        # A new version renames .dist-info and .data, so those are matched by what follows.
        tails = {_without_version(name): size for name, size in compressed.items()}
        files = (member for member in contents.members.values() if member.link is None)
        return {m.name: tails.get(_without_version(m.name), m.size) for m in files}

    old, new = sizes(before, stored), sizes(after, written)
    binaries = {member.name for member in before.members.values() if member.binary}
    for name in sorted(old.keys() | new.keys()):
        if name in binaries or old.get(name) != new.get(name):
            yield SizeChange(name, old.get(name, 0), new.get(name, 0))


def _without_version(name: str) -> str:
    top, slash, rest = name.partition("/")
    return (
        f"{top.rpartition('.')[2]}/{rest}"
        if slash and top.endswith((".dist-info", ".data"))
        else name
    )
