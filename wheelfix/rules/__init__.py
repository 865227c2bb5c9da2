"""Rules look and never edit. Each finding carries its fixes, if any are safe."""

import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from wheelfix.model.fixes import Bind, Diagnosis, Fix
from wheelfix.model.package import Contents
from wheelfix.model.report import Finding, Severity
from wheelfix.names import matches_any
from wheelfix.resolving.analysis import Analysis
from wheelfix.resolving.scene import Scene
from wheelfix.rules import (
    bundled,
    declarations,
    dlopen,
    features,
    files,
    foreign,
    identity,
    interpreters,
    libraries,
    linux_tags,
    macos_tags,
    namesakes,
    outside,
    search_paths,
    symbols,
    virtual_packages,
)
from wheelfix.rules.package import whole_package
from wheelfix.settings.options import Options
from wheelfix.settings.policy import Policy

_RULES = (
    files.foreign_binaries,
    libraries.needed_libraries,
    libraries.required_project_directories,
    libraries.conda_library_directory,
    dlopen.opened_libraries,
    dlopen.included_libraries,
    dlopen.literal_paths,
    foreign.foreign_libraries,
    bundled.swaps,
    interpreters.interpreters,
    symbols.added_libraries,
    symbols.undefined_symbols,
    symbols.library_versions,
    search_paths.search_paths,
    search_paths.repeated_libraries,
    search_paths.paths_to_excluded_libraries,
    namesakes.soname_clashes,
    namesakes.system_namesakes,
    namesakes.pythons_namesakes,
    namesakes.other_builds,
    namesakes.second_instances,
    identity.duplicate_libraries,
    identity.driver_libraries,
    files.page_alignment,
    files.executable_stacks,
    features.static_tls,
    features.packed_relocations,
    files.signatures,
    files.instruction_sets,
    linux_tags.linux_tags,
    virtual_packages.virtual_packages,
    macos_tags.macos_tags,
    declarations.undeclared_dependencies,
    outside.idle_options,
    outside.recorded_decisions,
    outside.left_outside,
    dlopen.unshipped_names,
)


def diagnose(
    contents: Contents, analysis: Analysis | None, options: Options, policy: Policy
) -> list[Diagnosis]:
    """`analysis` is None for a package with nothing to load."""
    found: Iterable[Diagnosis] = whole_package(
        contents, analysis.scene.target if analysis else None, options
    )
    if analysis:
        found = chain(*(rule(analysis) for rule in _RULES), found)
    # Each slice of a universal file gives the same finding, with fixes of its own.
    merged: dict[Finding, tuple[Fix, ...]] = {}
    spared: set[tuple[str | None, str]] = set()
    for diagnosis in found:
        finding = diagnosis.finding
        if not _is_off(finding, options, policy):
            finding = _weighed(finding, options, policy)
        elif diagnosis.requested and not _is_singled_out(finding, options):
            finding = replace(finding, severity=Severity.NOTE)
        else:
            spared.update(_ways_to_libraries(analysis.scene, diagnosis) if analysis else ())
            continue
        merged[finding] = (*merged.get(finding, ()), *diagnosis.fixes)
    return [
        Diagnosis(replace(finding, fixable=bool(fixes)), fixes)
        for finding, fixes in merged.items()
        if finding.rule != "unsafe-search-path" or (finding.file, finding.subject) not in spared
    ]


def _ways_to_libraries(scene: Scene, ignored: Diagnosis) -> Iterator[tuple[str, str]]:
    """Each binary and search path by which a library that is left as it is gets found."""
    for link in (fix.link for fix in ignored.fixes if isinstance(fix, Bind)):
        for attempt in scene.loader.attempts(link.name, link.requester, None):
            if link.target and scene.files.tree.resolve(attempt.path) == link.target.path:
                yield attempt.holder.label, attempt.entry


def _is_off(finding: Finding, options: Options, policy: Policy) -> bool:
    ignored = any(_ignores(spec, finding) for spec in options.ignore)
    return ignored or policy.rules[finding.rule] == "off"


def _is_singled_out(finding: Finding, options: Options) -> bool:
    return any(":" in spec and _ignores(spec, finding) for spec in options.ignore)


def _weighed(finding: Finding, options: Options, policy: Policy) -> Finding:
    level, severity = policy.rules[finding.rule], finding.severity
    if level != "auto" and severity is not Severity.NOTE:
        severity = Severity(level)
    if options.strict and severity is Severity.WARNING:
        severity = Severity.ERROR
    return replace(finding, severity=severity)


def _ignores(spec: str, finding: Finding) -> bool:
    rule, _, glob = spec.partition(":")
    file = finding.file or ""
    names = (file, posixpath.basename(file))
    return rule == finding.rule and (not glob or any(matches_any(name, [glob]) for name in names))
