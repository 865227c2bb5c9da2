"""The parts of the HTML report that say who loads what: the graph, the list, and `why`."""

from collections.abc import Mapping, Sequence
from itertools import islice

from wheelfix.model.cpu_levels import rank
from wheelfix.model.report import BinaryInfo, Dependency, PackageReport, Route, Search, Step
from wheelfix.names import listing, size
from wheelfix.report.digest import left_out
from wheelfix.report.html.graph import Graph, Marks, State, graphs
from wheelfix.report.html.graph_svg import draw
from wheelfix.report.html.markup import Markup, code, folded, join, long_list, tag
from wheelfix.report.text import ROUTES, counted, gpus_served

_MOST_GRAPHS, _MOST_LISTED, _MOST_NEEDS, _MOST_SEARCHES = 4, 300, 40, 200


def dependencies(package: PackageReport, dry_run: bool, prefix: str) -> Markup:
    """Render a package's dependency graphs and its list of binaries.

    `prefix` starts each element id, to keep this package's ids apart from another's.
    """
    marks = Marks(package, dry_run)
    distinct = graphs(package, marks)
    drawn = dict(islice(distinct.items(), _MOST_GRAPHS))
    listed = _worth_listing(package.binaries, list(drawn), marks)
    ids = {binary: f"{prefix}-binary-{number}" for number, binary in enumerate(listed)}
    pictures = []
    for graph, archs in drawn.items():
        anchors = {binary.file: ids[binary] for binary in listed if binary.arch == archs[0]}
        heading = tag("h3", listing(archs)) if len(distinct) > 1 or len(archs) > 1 else None
        pictures += [heading, draw(graph, anchors)]
    if undrawn := [arch for archs in list(distinct.values())[_MOST_GRAPHS:] for arch in archs]:
        pictures.append(tag("p.aside", f"Not drawn: the binaries for {listing(undrawn)}."))
    return join(pictures, _list(package, ids, marks))


def _worth_listing(
    binaries: Sequence[BinaryInfo], drawn: Sequence[Graph], marks: Marks
) -> list[BinaryInfo]:
    """Return up to _MOST_LISTED binaries for the list under the graphs.

    Those with a box in a graph are preferred, then those with errors, warnings or changes.
    """
    linked = {box.files[0] for graph in drawn for box in graph.boxes}

    def place(binary: BinaryInfo) -> tuple[bool, int]:
        return binary.file not in linked, list(State).index(marks.box(binary).state)

    chosen = sorted(binaries, key=place)[:_MOST_LISTED]
    return sorted(chosen, key=lambda binary: (not binary.in_package, binary.file, binary.arch))


def _list(package: PackageReport, ids: Mapping[BinaryInfo, str], marks: Marks) -> Markup:
    total = len(package.binaries)
    summary = f"Needs and search paths of {counted(total, 'binary', 'binaries')}"
    if package.changes:
        summary += " before the repair"
    return folded(
        summary,
        tag("div.card", (_binary(binary, anchor, marks) for binary, anchor in ids.items())),
        tag("p.aside", left_out(total - len(ids))) if total > len(ids) else None,
    )


def _binary(binary: BinaryInfo, anchor: str, marks: Marks) -> Markup:
    def need_row(need: Dependency) -> Markup:
        provider = [" → ", code(need.provider)] if need.provider else None
        route = tag(f"span.story.{marks.health(binary, need)}", marks.description(binary, need))
        return _row("Opens" if need.dlopen else "Needs", code(need.name), provider, " ", route)

    needs = [need for need in binary.dependencies if need.route is not Route.SYSTEM]
    system = ", ".join(need.name for need in binary.dependencies if need.route is Route.SYSTEM)
    about = dict.fromkeys([binary.role, binary.arch, size(binary.size), marks.box(binary).caption])
    rows = []
    if binary.cpu_level and rank(binary.cpu_level):
        rows.append(_row("CPU level", binary.cpu_level))
    if binary.search_paths:
        rows.append(_row(binary.search_kind, code(":".join(binary.search_paths))))
    if gpus := gpus_served(binary):
        rows.append(_row("GPUs", gpus))
    rows += map(need_row, needs[:_MOST_NEEDS])
    if len(needs) > _MOST_NEEDS:
        rows.append(_row("Needs", left_out(len(needs) - _MOST_NEEDS)))
    if system:
        rows.append(_row("System", code(system)))
    heading = tag("p", tag("b", code(binary.file)), " ", tag("span.aside", ", ".join(about)))
    return tag("div.entry.binary", heading, tag("dl", rows), id=anchor)


def _row(name: str, *value: str | list[str] | None) -> Markup:
    return join(tag("dt", name), tag("dd", value))


def searches(package: PackageReport) -> Markup:
    """Render the paths that the loader tried for a library, as `wheelfix why` reports them."""
    return tag("div.card", long_list(package.searches, _search, 10, _MOST_SEARCHES))


def _search(search: Search) -> Markup:
    def step(each: Step) -> Markup:
        source = tag("div.aside", f"from {each.source}")
        return tag("li", code(each.place), f": {each.outcome}", source)

    verb = "opens" if search.dlopen else "needs"
    selector = "span.story.broken" if search.route.fails else "span.story"
    outcome = tag(selector, ROUTES[search.route])
    return tag(
        "div.entry",
        tag("p", code(search.needed_by[0]), f" {verb} ", code(search.library), ": ", outcome),
        (tag("p.aside", "loaded by ", code(parent)) for parent in search.needed_by[1:]),
        tag("ol", map(step, search.steps)),
    )
