"""Draw a dependency graph as SVG. Each status has a shape or a word as well as a colour."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from wheelfix.names import listing
from wheelfix.report.digest import shown
from wheelfix.report.html.graph import Arrow, Box, Graph, Health, State
from wheelfix.report.html.graph_layout import BOX_HEIGHT, Layout, Slot, lay_out
from wheelfix.report.html.markup import Markup, tag
from wheelfix.report.text import counted

_SIGNS = {
    State.ERROR: "✕ ",
    State.WARNING: "! ",
    State.COPIED: "+ ",
    State.EDITED: "✓ ",
    State.REMOVED: "\N{MINUS SIGN} ",
}
_MEANINGS = {
    Health.BROKEN: "does not load",
    Health.FRAGILE: "loads only by luck",
    Health.FIXED: "broken before the repair, sound after it",
    Health.SOUND: "needs",
}
_HEAD, _PORT_GAP = 8, 9
_WIDEST_TO_SHRINK = 1500  # a wider graph would be too small to read, so it scrolls


class _Stroke(NamedTuple):
    steps: list[str]  # a path for each gap and each lane that it crosses
    head: str


def draw(graph: Graph, anchors: Mapping[str, str]) -> Markup:
    """Render a graph as an SVG figure with its legend.

    `anchors` maps a file to the id of the element that its box links to.
    """
    layout = lay_out(graph)
    strokes = _strokes(layout)
    picture = tag(
        "svg.graph.shrinks" if layout.width <= _WIDEST_TO_SHRINK else "svg.graph",
        _arrows(strokes),
        (_box(box, slot, strokes, anchors) for box, slot in layout.boxes.items()),
        width=layout.width,
        height=layout.height,
        viewBox=f"0 0 {layout.width} {layout.height}",
        role="group",
        aria_label="Dependency graph",
    )
    return tag("figure", tag("div.canvas", picture, tabindex=0), _legend(graph))


def _strokes(layout: Layout) -> dict[Arrow, _Stroke]:
    # Arrows of different styles end at different heights on a box, or one head would hide another.
    ports: dict[tuple[Slot, bool], dict[tuple[Health, bool], None]] = {}
    for arrow, path in sorted(layout.paths.items(), key=lambda item: item[1][-2].y):
        ports.setdefault(_side(path), {})[arrow.health, arrow.dlopen] = None
    strokes = {}
    for arrow, path in layout.paths.items():
        kinds = list(ports[_side(path)])
        place = kinds.index((arrow.health, arrow.dlopen)) - (len(kinds) - 1) / 2
        strokes[arrow] = _stroke(path, place * min(_PORT_GAP, BOX_HEIGHT / len(kinds)))
    return strokes


def _side(path: Sequence[Slot]) -> tuple[Slot, bool]:
    """Return the rectangle of the box where an arrow ends, and whether the arrow points right."""
    return path[-1], path[0].column < path[-1].column


def _stroke(path: Sequence[Slot], port: float) -> _Stroke:
    """Return the SVG paths of one arrow, which ends `port` pixels below its target's middle."""
    target, rightward = _side(path)
    # A leftward arrow closes a cycle. It is drawn lower, clear of the arrow going the other way.
    sign, drop = (1, 0) if rightward else (-1, _PORT_GAP + 2)
    steps, head = [], ""
    for start, end in pairwise(path):
        if rightward:
            x1, x2 = start.x + start.width, end.x
        else:
            x1, x2 = start.x, end.x + end.width
        y1 = start.y + drop if start.box else start.y
        y2 = end.y
        if end is target:
            x2, y2 = x2 - sign * _HEAD, round(y2 + port + drop)
            head = f"M{x2:g} {y2 - 4:g}l{sign * (_HEAD - 1)} 4l{-sign * (_HEAD - 1)} 4z"
        middle = (x1 + x2) / 2
        steps.append(f"M{x1:g} {y1:g}C{middle:g} {y1:g} {middle:g} {y2:g} {x2:g} {y2:g}")
        if end is not target:
            steps.append(f"M{x2:g} {y2:g}h{sign * end.width:g}")
    return _Stroke(steps, head)


def _arrows(strokes: Mapping[Arrow, _Stroke]) -> Iterator[Markup]:
    drawn: set[str] = set()
    # The most urgent arrows are drawn last, to be on top. A segment that arrows share is drawn only
    # once, since overlapping dashed lines would look solid.
    for arrow, stroke in reversed(list(strokes.items())):
        line = "".join(step for step in stroke.steps if step not in drawn)
        drawn.update(stroke.steps)
        yield _arrow(arrow.health, arrow.dlopen, line, stroke.head, tag("title", arrow.description))


def _arrow(
    health: Health, dlopen: bool, line: str, head: str, title: Markup | None = None
) -> Markup:
    classes = f"g.arrow.{health}"
    if dlopen:
        classes += ".dlopen"
    return tag(classes, title, tag("path.line", d=line), tag("path.head", d=head))


def _box(
    box: Box, slot: Slot, strokes: Mapping[Arrow, _Stroke], anchors: Mapping[str, str]
) -> Markup:
    """Render one box, with a copy of its arrows that the style sheet shows on hover."""
    file, top = box.files[0], slot.y - BOX_HEIGHT / 2
    own = (stroke for arrow, stroke in strokes.items() if file in arrow[:2])
    trace = "".join(dict.fromkeys(part for stroke in own for part in (*stroke.steps, stroke.head)))

    def rectangle(selector: str, shift: int = 0) -> Markup:
        x, y = f"{slot.x + shift:g}", f"{top + shift:g}"
        return tag(selector, x=x, y=y, width=slot.width, height=BOX_HEIGHT, rx=6)

    def text(selector: str, words: str, drop: int) -> Markup:
        return tag(selector, words, x=f"{slot.x + 11:g}", y=f"{top + drop:g}")

    return tag(
        f"a.box.{box.state}",
        tag("title", listing((shown(name, 100) for name in box.files), 8)),
        tag("path.trace", d=trace) if trace else None,
        rectangle("rect.stacked", 4) if len(box.files) > 1 else None,
        rectangle("rect"),
        text("text.name", box.label, 17),
        text("text.caption", _SIGNS.get(box.state, "") + box.caption, 32),
        href=f"#{anchors[file]}" if file in anchors else None,
    )


def _legend(graph: Graph) -> Markup:
    present = {arrow.health for arrow in graph.arrows}
    keys = [(health, False, words) for health, words in _MEANINGS.items() if health in present]
    if any(arrow.dlopen for arrow in graph.arrows):
        keys.append((Health.SOUND, True, "opened at run time"))
    samples = (
        tag(
            "span.key",
            tag("svg", _arrow(health, dlopen, "M0 6h28", "M28 2l7 4l-7 4z"), width=38, height=12),
            words,
        )
        for health, dlopen, words in keys
    )
    omitted = ["system libraries"]
    if graph.implied_arrows:
        omitted.append(counted(graph.implied_arrows, "arrow") + " that a longer path implies")
    if graph.omitted_files:
        omitted.append(counted(graph.omitted_files, "more file"))
    if graph.omitted_arrows:
        omitted.append(counted(graph.omitted_arrows, "more arrow"))
    return tag("figcaption", samples, tag("span", f"Not drawn: {listing(omitted)}."))
