"""The terminal output of `show`, `why`, `rules` and `doctor`."""

import posixpath
from collections.abc import Mapping
from difflib import get_close_matches

from wheelfix.judging.catalogue import all_rules
from wheelfix.model.report import BinaryInfo, PackageReport, PatchelfInfo, Route, Search
from wheelfix.names import family, listing, size, without_hashes
from wheelfix.report.faults import examined, verdict
from wheelfix.report.lines import Lines
from wheelfix.report.terminal import write_findings
from wheelfix.report.text import ROUTES, counted, gpus_served

_DEEPEST_INDENT = 12
_MOST_REASONS = 3  # for the best tag, without -v
_MOST_NEEDS, _LONGEST_TREES = 4, 20


def write_show(out: Lines, package: PackageReport, verbose: bool) -> None:
    """Write the output of `show` for one package: a summary, dependency trees and findings."""
    _write_summary(out, package, verbose)
    _write_trees(trees := Lines(), package)
    if verbose or len(trees) <= _LONGEST_TREES:
        _write_trees(out, package)
    else:
        out.add()
        out.add("-v also draws the tree of what needs what, with each search path.", 2, "dim")
    write_findings(out, package.findings, verbose)
    out.add()


def _write_summary(out: Lines, package: PackageReport, verbose: bool) -> None:
    out.add(str(package.input), style="bold")
    out.add(f"{examined(package)}, {size(package.input_size or 0)}, {package.policy} policy", 2)
    out.add(f"check    {verdict(package, 'show')}", 2, hang=9)
    if package.input_tags:
        out.add(f"tagged   {' '.join(package.input_tags)}", 2, hang=9)
    if package.best_tag:
        _write_best_tag(out, package, verbose)
    if package.cpu_levels:
        out.add(f"cpu      {' or '.join(package.cpu_levels)}", 2, hang=9)
    if gpus := gpus_served(package):
        out.add(f"gpus     {gpus}", 2, hang=9)
    _write_needs(out, package)


def _write_needs(out: Lines, package: PackageReport) -> None:
    """Write a line for each way in which libraries are found or not, with failures first.

    An example is "needs 2 libraries, from the system: libc.so.6 and libm.so.6".
    """
    names: dict[Route, dict[str, None]] = {}
    for binary in package.binaries:
        for need in binary.dependencies:
            names.setdefault(need.route, {})[need.name] = None
    for route in sorted(names, key=lambda route: (not route.fails, not route.by_luck)):
        count = counted(len(names[route]), "library", "libraries")
        text = f"{count}, {ROUTES[route]}: {listing(names[route], _MOST_NEEDS)}"
        out.add(f"needs    {text}", 2, _route_style(route), hang=11)


def _write_trees(out: Lines, package: PackageReport) -> None:
    by_file = {(binary.file, binary.arch): binary for binary in package.binaries}
    shown: set[BinaryInfo] = set()
    for binary in sorted(package.binaries, key=lambda binary: not binary.entry_point):
        if binary not in shown and binary.in_package:
            out.add()
            out.add(f"{binary.file} ({binary.role}, {binary.arch})", 2, "bold", hang=2)
            _write_tree(out, binary, by_file, shown)


def _write_best_tag(out: Lines, package: PackageReport, verbose: bool) -> None:
    text = f"best tag {package.best_tag}"
    needs = (need for binary in package.binaries for need in binary.dependencies)
    if any(need.route is Route.MISSING for need in needs):
        text += ", unless a missing library raises it"
    out.add(text, 2, hang=9)
    reasons = package.best_tag_reasons if verbose else package.best_tag_reasons[:_MOST_REASONS]
    for reason in reasons:
        out.add(f"set by {reason}", 11, "dim", hang=2)


def _write_tree(
    out: Lines,
    root: BinaryInfo,
    by_file: Mapping[tuple[str, str], BinaryInfo],
    shown: set[BinaryInfo],
) -> None:
    """Write the dependency tree under `root`, expanding a library only where it first appears.

    `by_file` maps (file, CPU) to a binary. `shown` has the binaries expanded so far, and is
    updated.
    """
    # Each entry is (line, its style, the binary to expand under it, depth). This is a stack and not
    # recursion, since a chain of libraries can be very long.
    pending: list[tuple[str, str, BinaryInfo | None, int]] = [("", "", root, 0)]
    while pending:
        heading, style, binary, depth = pending.pop()
        indent = 2 + 2 * min(depth, _DEEPEST_INDENT)
        if heading:
            out.add(heading, indent, style, hang=4)
        if binary is None or binary in shown:
            continue
        shown.add(binary)
        _write_paths_and_system_needs(out, binary, indent + 2)
        for need in reversed(binary.dependencies):
            if need.route is not Route.SYSTEM:
                text = _need_text(need.name, need.provider, need.route, dlopen=need.dlopen)
                provider = by_file.get((need.provider or "", binary.arch))
                pending.append((text, _route_style(need.route), provider, depth + 1))


def _write_paths_and_system_needs(out: Lines, binary: BinaryInfo, indent: int) -> None:
    if binary.search_paths:
        out.add(f"{binary.search_kind} {':'.join(binary.search_paths)}", indent, "dim", hang=2)
    if gpus := gpus_served(binary):
        out.add(f"gpus: {gpus}", indent, "dim", hang=2)
    if system := [need.name for need in binary.dependencies if need.route is Route.SYSTEM]:
        out.add(f"system: {', '.join(system)}", indent, "dim", hang=2)


def _need_text(name: str, provider: str | None, route: Route, *, dlopen: bool) -> str:
    text = f"opens {name}" if dlopen else f"needs {name}"
    if provider:
        text += f" => {provider}"
    if route is not Route.OWN:
        text += f" ({ROUTES[route]})"
    return text


def _route_style(route: Route) -> str:
    if route.fails:
        return "red"
    if route.by_luck:
        return "yellow"
    return ""


def write_why(out: Lines, package: PackageReport, library: str) -> None:
    """Write the output of `why`: each search for the library, or a hint if nothing needs it."""
    for search in package.searches:
        _write_search(out, search)
        out.add()
    if not package.searches:
        out.add(f"Nothing in {package.input} needs {library}. {_nearest(package, library)}")
    out.add(examined(package), style="dim")


def _nearest(package: PackageReport, library: str) -> str:
    """Return "Did you mean X?" for the needed libraries named like `library`.

    If there are none, return a pointer to `wheelfix show`.
    """
    needs = (need.name for binary in package.binaries for need in binary.dependencies)
    names = sorted({without_hashes(posixpath.basename(name)) for name in needs})
    if holding := [name for name in names if library.lower() in name.lower()]:
        return f"Did you mean {' or '.join(holding[:5])}?"
    by_stem = {family(name).removeprefix("lib"): name for name in names}
    near = get_close_matches(family(library).removeprefix("lib"), by_stem, n=1, cutoff=0.7)
    return f"Did you mean {by_stem[near[0]]}?" if near else "`wheelfix show` lists what is needed."


def _write_search(out: Lines, search: Search) -> None:
    verb = "opens" if search.dlopen else "needs"
    out.add(f"{search.needed_by[0]} ({search.arch}) {verb} {search.library}", style="bold", hang=2)
    for parent in search.needed_by[1:]:
        out.add(f"loaded by {parent}", 2, "dim", hang=2)
    for number, step in enumerate(search.steps, 1):
        out.add(f"{number}. {step.place}: {step.outcome}", 2, hang=5)
        out.add(f"from {step.source}", 5, "dim", hang=2)
    if search.route.fails:
        at_hand = f" A repair would use {search.provider}." if search.provider else ""
        out.add(f"=> It fails to load: {ROUTES[search.route]}.{at_hand}", 2, "red", hang=3)
    else:
        provider = search.provider or search.library
        out.add(f"=> {provider}, {ROUTES[search.route]}", 2, "green", hang=3)


def write_rules(out: Lines, name: str | None) -> None:
    """Write the list of all rules or, given a name, the explanation of that rule."""
    rules = all_rules()
    if name is None:
        width = max(map(len, rules)) + 2
        for rule in rules.values():
            out.add(f"{rule.name:<{width}}{rule.summary}", hang=width)
        return
    rule = rules[name]
    out.add(name, style="bold")
    out.add(rule.description, 2)
    for heading, text in (("Symptom", rule.symptom), ("Cause", rule.cause), ("Fix", rule.fix)):
        out.add()
        out.add(heading, style="bold")
        out.add(text, 2)


def write_doctor(out: Lines, patchelf: PatchelfInfo) -> None:
    """Write the output of `doctor`: which patchelf passed the check, and why it was chosen."""
    text = f"patchelf {patchelf.version} is sound: it edited the test libraries correctly."
    out.add(text, style="green")
    out.add(patchelf.path, 2)
    out.add(f"Chosen because {patchelf.chosen_because}.", 2)
    for text in patchelf.warnings:
        out.add(f"warning: {text}.", 2, "yellow", hang=2)
