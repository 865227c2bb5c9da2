"""Choose what a dependency graph shows: which boxes and arrows, and how each is marked."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from wheelfix.formats.labels import shortened_names
from wheelfix.grouping import grouped
from wheelfix.model.closure import reachable
from wheelfix.model.report import BinaryInfo, Dependency, PackageReport, Route
from wheelfix.report.digest import shown
from wheelfix.report.faults import label
from wheelfix.report.text import ROUTES, counted

MOST_BOXES, MOST_ARROWS = 60, 200
_LONGEST_LABEL = 33
_UNREAD_CAPTIONS = {
    Route.MISSING: "not found",
    Route.PYTHON: "must not be linked",
    Route.ABSENT: "weak, and absent",
    Route.DRIVER: "from the GPU driver",
    Route.EXCLUDED: "excluded",
}


class State(StrEnum):
    """The style of a binary's box in the graph: its worst problem, or how the repair changed it.

    The most urgent comes first.
    """

    ERROR = "error"
    WARNING = "warning"
    COPIED = "copied"
    EDITED = "edited"
    REMOVED = "removed"
    OUTSIDE = "outside"
    PLAIN = "plain"


class Health(StrEnum):
    """The style of a dependency's arrow in the graph: whether the library loads.

    The most urgent comes first.
    """

    BROKEN = "broken"
    FRAGILE = "fragile"
    FIXED = "fixed"
    SOUND = "sound"


@dataclass(frozen=True)
class Box:
    """A node of the drawn graph: one binary, or several that look the same."""

    files: tuple[str, ...]  # several, where binaries with the same needs and marks share a box
    state: State
    caption: str
    role: str = "library"
    label: str = ""


class Arrow(NamedTuple):
    """An edge of the drawn graph: a dependency of one box on another."""

    source: str  # the first file of a box
    target: str
    health: Health
    dlopen: bool
    description: str


@dataclass(frozen=True)
class Graph:
    """A dependency graph as drawn: binaries as boxes and dependencies as arrows.

    It also counts the files and arrows that were left out to keep it readable.
    """

    boxes: tuple[Box, ...]
    arrows: tuple[Arrow, ...]
    implied_arrows: int = 0  # sound arrows A -> C left out because A -> B -> C is drawn
    omitted_files: int = 0
    omitted_arrows: int = 0


class Marks:
    """Chooses the style and text of the dependency graph's boxes and arrows, from a report.

    They show which binaries have errors or were changed, and which dependencies fail to load.
    """

    def __init__(self, package: PackageReport, dry_run: bool) -> None:
        self._tense = "to be " if dry_run else ""
        self._labels = {(f.file, label(f)) for f in package.findings}
        self._fixed = {(f.file, f.subject) for f in package.findings if f.fixed}
        self._fixed |= {(c.file, c.old or "") for c in package.changes if c.kind == "needed"}
        self._kinds = {(c.file, c.kind) for c in package.changes}
        self._kinds |= {(c.old, c.kind) for c in package.changes if c.kind in ("copy", "move")}
        self._changed = {file for file, _ in self._kinds}

    def box(self, binary: BinaryInfo) -> Box:
        """Return a binary's box, with a caption such as "warning, copied in".

        An unfixed error or warning sets the box's state. Otherwise the change to the file does.
        """
        file = binary.file
        marks: list[tuple[State, str]] = []
        if (file, "error") in self._labels:
            marks.append((State.ERROR, "error"))
        elif (file, "warning") in self._labels:
            marks.append((State.WARNING, "warning"))
        if (file, "copy") in self._kinds:
            marks.append((State.COPIED, f"{self._tense}copied in"))
        elif (file, "remove") in self._kinds:
            marks.append((State.REMOVED, f"{self._tense}removed"))
        elif file in self._changed:
            marks.append((State.EDITED, f"{self._tense}edited"))
        elif not binary.in_package:
            marks.append((State.OUTSIDE, "not in the package"))
        if not marks:
            marks.append((State.PLAIN, binary.role))
        states, captions = zip(*marks, strict=True)
        return Box((file,), states[0], ", ".join(captions), binary.role)

    def health(self, binary: BinaryInfo, need: Dependency) -> Health:
        """Return how to mark the arrow from `binary` to a library that it needs.

        The mark is FIXED if the repair cured the dependency, and BROKEN if the library fails to
        load. It is FRAGILE if the library is reached only through another binary's search path or
        because it is loaded already, and otherwise SOUND.
        """
        invites_repair = need.route.fails or need.route.by_luck or need.route is Route.SWAPPED
        if invites_repair and (binary.file, need.name) in self._fixed:
            return Health.FIXED
        if need.route.fails:
            return Health.BROKEN
        return Health.FRAGILE if need.route.by_luck else Health.SOUND

    def description(self, binary: BinaryInfo, need: Dependency) -> str:
        """Return how a needed library is found, and if that was fixed: "unreachable; fixed"."""
        if self.health(binary, need) is Health.FIXED:
            return f"{ROUTES[need.route]}; {self._tense}fixed"
        return ROUTES[need.route]


def graphs(package: PackageReport, marks: Marks) -> dict[Graph, list[str]]:
    """Build the graph to draw for each CPU, and map each distinct one to its CPUs.

    The two CPUs of a universal2 wheel often have the same graph.
    """
    by_arch = grouped(package.binaries, lambda binary: binary.arch)
    distinct: dict[Graph, list[str]] = {}
    for arch in sorted(by_arch, key=lambda arch: (-len(by_arch[arch]), arch)):
        whole = _whole(sorted(by_arch[arch], key=lambda binary: binary.file), marks)
        if whole.boxes:
            graph = _labelled(_fewer_arrows(_fewer_boxes(_grouped(whole))))
            distinct.setdefault(graph, []).append(arch)
    return distinct


def _whole(binaries: Sequence[BinaryInfo], marks: Marks) -> Graph:
    """Return the uncut graph: a box for each binary, and an arrow for each dependency.

    System libraries, such as libc, are left out.
    """
    from_system = {d.provider for b in binaries for d in b.dependencies if d.route is Route.SYSTEM}
    drawn = [b for b in binaries if b.in_package or b.file not in from_system]
    boxes = {binary.file: marks.box(binary) for binary in drawn}
    arrows: dict[tuple[str, str], Arrow] = {}
    for binary in drawn:
        for need in sorted(binary.dependencies, key=lambda need: need.dlopen):
            target = need.provider or need.name
            if need.route is Route.SYSTEM or target == binary.file:
                continue
            health = marks.health(binary, need)
            boxes.setdefault(target, _unread(target, need, health))
            description = f"{need.name}: {marks.description(binary, need)}"
            arrow = Arrow(binary.file, target, health, need.dlopen, description)
            arrows[arrow[:2]] = min(arrows.get(arrow[:2], arrow), arrow, key=_arrow_urgency)
    return Graph(tuple(boxes.values()), tuple(arrows.values()))


def _unread(name: str, need: Dependency, health: Health) -> Box:
    """Return the box for a needed library that has no binary in the report, such as a missing one.

    The caption says why, as in "not found" or "excluded". The box is an error if `health`, which is
    that of the arrow to it, is BROKEN.
    """
    state = State.ERROR if health is Health.BROKEN else State.OUTSIDE
    return Box((name,), state, _UNREAD_CAPTIONS.get(need.route, "unverified"))


def _arrow_urgency(arrow: Arrow) -> int:
    return list(Health).index(arrow.health)


def _grouped(graph: Graph) -> Graph:
    """Merge the boxes that no arrow points to, where their captions, roles and arrows match.

    Fifty extension modules that all need one library thus become one box.
    """
    needed = {arrow.target for arrow in graph.arrows}
    needs: dict[str, set[tuple[object, ...]]] = {}
    for arrow in graph.arrows:
        needs.setdefault(arrow.source, set()).add(arrow[1:])
    alike: dict[object, list[Box]] = {}
    for box in graph.boxes:
        (file,) = box.files
        key = file if file in needed else (box.caption, box.role, frozenset(needs.get(file, ())))
        alike.setdefault(key, []).append(box)
    boxes = [replace(g[0], files=tuple(box.files[0] for box in g)) for g in alike.values()]
    return _keeping(graph, boxes)


def _keeping(graph: Graph, boxes: Sequence[Box]) -> Graph:
    """Return the graph with only these boxes, and the arrows between them."""
    kept = {box.files[0] for box in boxes}
    arrows = (arrow for arrow in graph.arrows if arrow.source in kept and arrow.target in kept)
    return replace(graph, boxes=tuple(boxes), arrows=tuple(arrows))


def _fewer_boxes(graph: Graph) -> Graph:
    """Cut the graph to MOST_BOXES, preferring boxes with errors or warnings.

    The boxes at both ends of an arrow are kept together where there is room.
    """
    if len(graph.boxes) <= MOST_BOXES:
        return graph
    urgency = {box.files[0]: list(State).index(box.state) for box in graph.boxes}
    users = Counter(arrow.target for arrow in graph.arrows)
    after_every_arrow = len(Health)
    wanted: list[tuple[tuple[int, ...], tuple[str, ...]]] = [
        ((rank, after_every_arrow), (file,)) for file, rank in urgency.items()
    ]
    for arrow in graph.arrows:
        rank = min(urgency[arrow.source], urgency[arrow.target])
        wanted.append(((rank, _arrow_urgency(arrow), -users[arrow.target]), arrow[:2]))
    kept: set[str] = set()
    for _, files in sorted(wanted):
        if len(kept) + sum(file not in kept for file in files) <= MOST_BOXES:
            kept.update(files)
    omitted = sum(len(box.files) for box in graph.boxes if box.files[0] not in kept)
    boxes = [box for box in graph.boxes if box.files[0] in kept]
    return replace(_keeping(graph, boxes), omitted_files=omitted)


def _fewer_arrows(graph: Graph) -> Graph:
    """Cut the graph to MOST_ARROWS, preferring the broken and fragile ones.

    In a dense graph, A -> C is first dropped where A -> B -> C exists. Linkers record indirect
    dependencies too, which makes a simple chain of libraries look dense.
    """
    arrows = list(graph.arrows)
    if len(arrows) > 1.5 * len(graph.boxes):
        arrows = _without_implied(arrows)
    return replace(
        graph,
        arrows=tuple(sorted(arrows, key=_arrow_urgency)[:MOST_ARROWS]),
        implied_arrows=len(graph.arrows) - len(arrows),
        omitted_arrows=max(0, len(arrows) - MOST_ARROWS),
    )


def _without_implied(arrows: Sequence[Arrow]) -> list[Arrow]:
    """Drop each SOUND arrow A -> C where a longer path, such as A -> B -> C, exists.

    An arrow that stands for a dlopen call is never dropped, and does not count as a step of a
    longer path.
    """
    targets: dict[str, set[str]] = {file: set() for arrow in arrows for file in arrow[:2]}
    for arrow in arrows:
        if not arrow.dlopen:
            targets[arrow.source].add(arrow.target)
    for arrow in arrows:
        if arrow.health is Health.SOUND and not arrow.dlopen:
            targets[arrow.source].remove(arrow.target)
            if arrow.target not in reachable([arrow.source], targets.__getitem__):
                targets[arrow.source].add(arrow.target)
    return [arrow for arrow in arrows if arrow.dlopen or arrow.target in targets[arrow.source]]


def _labelled(graph: Graph) -> Graph:
    """Label each box with the shortest form of its name that no other box has.

    A box that stands for several files gets a count instead, such as "12 libraries".
    """
    forms = {box: list(enumerate(shortened_names(box.files[0]))) for box in graph.boxes}
    uses = Counter(form for box in forms if len(box.files) == 1 for form in forms[box])

    def labelled(box: Box) -> Box:
        name = next((form for form in forms[box] if uses[form] <= 1), forms[box][-1])[1]
        if len(box.files) == 1:
            return replace(box, label=shown(name, _LONGEST_LABEL))
        plural = "libraries" if box.role == "library" else f"{box.role}s"
        count = counted(len(box.files), box.role, plural)
        if box.state is State.PLAIN:
            return replace(box, label=count, caption=shown(f"such as {name}", _LONGEST_LABEL))
        return replace(box, label=count)

    return replace(graph, boxes=tuple(map(labelled, graph.boxes)))
