"""Arrange a graph in columns, with each binary to the left of what it needs.

This is Sugiyama's method: break cycles, assign columns, reserve a gap for long arrows in each
column that they cross, order each column so that few arrows cross, and straighten what is left.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from statistics import fmean

from wheelfix.report.html.graph import Arrow, Box, Graph, State

BOX_HEIGHT = 40
_LETTER_WIDTH = 7.3  # of a 12px monospace font; every common one is this wide, or narrower
_CAPTION_LETTER_WIDTH = 6.2
_BOX_PADDING, _COLUMN_GAP, _MARGIN = 24, 56, 8
_BOX_ROOM, _LANE_ROOM = BOX_HEIGHT + 12, 12
_SWEEPS = 6


@dataclass(eq=False)
class Slot:
    """A rectangle in one column of the drawn graph: a binary's box, or a lane.

    A lane is a gap that is kept free so that long arrows can cross the column.
    """

    column: int
    box: Box | None = None
    x: float = 0
    y: float = 0  # of its middle
    width: float = 0
    left: list["Slot"] = field(default_factory=list, repr=False)
    right: list["Slot"] = field(default_factory=list, repr=False)

    @property
    def room(self) -> int:
        """The height in pixels that this box, or gap for arrows, takes up, with its spacing."""
        return _BOX_ROOM if self.box else _LANE_ROOM


@dataclass(frozen=True)
class Layout:
    """Where everything goes in the picture of a dependency graph, in pixels.

    It has the picture's size, the rectangle of each binary's box, and for each arrow the rectangles
    that it joins: its two boxes and a gap in each column between them.
    """

    width: int
    height: int
    boxes: Mapping[Box, Slot]
    paths: Mapping[Arrow, Sequence[Slot]]  # from source to target; leftward where it closes a cycle


def lay_out(graph: Graph) -> Layout:
    """Compute where to draw each box of a dependency graph, and where each arrow runs."""
    numbers = _column_numbers(graph)
    # Errors start at the top, where they stay unless that makes arrows cross.
    boxes = sorted(graph.boxes, key=lambda box: box.state is not State.ERROR)
    slots = {box.files[0]: Slot(numbers[box.files[0]], box) for box in boxes}
    lanes: dict[object, Slot] = {}
    paths = {arrow: _path(arrow, slots, lanes) for arrow in graph.arrows}
    columns: list[list[Slot]] = [[] for _ in range(max(numbers.values()) + 1)]
    for slot in (*slots.values(), *lanes.values()):
        if slot.left or slot.right:
            columns[slot.column].append(slot)
    _order(columns)
    _straighten(columns)
    _add_unconnected(columns, [slot for slot in slots.values() if not (slot.left or slot.right)])
    width = _spread(columns)
    height = max(slot.y + slot.room / 2 for column in columns for slot in column)
    return Layout(round(width), round(height), {b: slots[b.files[0]] for b in graph.boxes}, paths)


def _column_numbers(graph: Graph) -> dict[str, int]:
    """Give each box a column: the length of the longest path to it, ignoring cycles."""
    targets: dict[str, list[str]] = {box.files[0]: [] for box in graph.boxes}
    for arrow in graph.arrows:
        targets[arrow.source].append(arrow.target)
    needed = {arrow.target for arrow in graph.arrows}
    seen: set[str] = set()

    def finish(file: str) -> Iterator[str]:
        if file not in seen:
            seen.add(file)
            for target in targets[file]:
                yield from finish(target)
            yield file

    order = [file for start in sorted(targets, key=needed.__contains__) for file in finish(start)]
    numbers, done = dict.fromkeys(targets, 0), set()
    for file in reversed(order):
        done.add(file)
        for target in (target for target in targets[file] if target not in done):
            numbers[target] = max(numbers[target], numbers[file] + 1)
    return numbers


def _path(arrow: Arrow, slots: Mapping[str, Slot], lanes: dict[object, Slot]) -> list[Slot]:
    """Return the rectangles that an arrow joins, from its source's box to its target's.

    Between them is a lane, which is a gap with no box, in each column that it crosses. New lanes
    are added to `lanes`, so that arrows which look alike and lead to the same box share them.
    Consecutive rectangles are added to each other's `left` and `right`.
    """
    source, target = slots[arrow.source], slots[arrow.target]
    step = 1 if source.column < target.column else -1
    between = [
        lanes.setdefault((target, arrow.health, arrow.dlopen, column), Slot(column))
        for column in range(source.column + step, target.column, step)
    ]
    path = [source, *between, target]
    for left, right in pairwise(path[::step]):
        if right not in left.right:
            left.right.append(right)
            right.left.append(left)
    return path


def _order(columns: list[list[Slot]]) -> None:
    """Reorder each column so that few arrows cross, by sweeping back and forth."""
    for column in columns:
        _pack(column, [0] * len(column))
    outcomes = []
    for sweep in range(2 * _SWEEPS):
        leftward = sweep % 2 == 1
        for column in columns[::-1] if leftward else columns:
            preferred = {s: _preferred_y(s, s.right if leftward else s.left) for s in column}
            column.sort(key=preferred.__getitem__)
            _pack(column, [preferred[slot] for slot in column])
        outcomes.append((sum(map(_crossings, columns)), [list(column) for column in columns]))
    columns[:] = min(outcomes, key=lambda outcome: outcome[0])[1]


def _preferred_y(slot: Slot, neighbours: Sequence[Slot]) -> float:
    """Return the vertical position for `slot` that best levels its arrows to `neighbours`.

    That is their mean y. If there are none, its neighbours in the other adjacent column are used.
    """
    if not neighbours:  # none on the side that was asked for, so use the other side's
        neighbours = slot.left or slot.right
    return fmean([neighbour.y for neighbour in neighbours])


def _crossings(column: Sequence[Slot]) -> int:
    lines = [(slot.y, right.y) for slot in column for right in slot.right]
    return sum((a[0] - b[0]) * (a[1] - b[1]) < 0 for a, b in combinations(lines, 2))


def _straighten(columns: Sequence[Sequence[Slot]]) -> None:
    """Move each column's boxes and gaps up or down, in their order, to level the arrows."""
    for column in columns:
        _pack(column, [0] * len(column))
    for _ in range(_SWEEPS):
        for column in (*columns, *reversed(columns)):
            _pack(column, [_preferred_y(slot, slot.left + slot.right) for slot in column])
    # Averaging leaves a long arrow as a staircase. Level it from its right end.
    for column in reversed(columns):
        _pack(column, [slot.y if slot.box else _preferred_y(slot, slot.right) for slot in column])
    top = min((slot.y - slot.room / 2 for column in columns for slot in column), default=0)
    for column in columns:
        for slot in column:
            slot.y = round(slot.y - top)


def _pack(column: Sequence[Slot], preferred: Sequence[float]) -> None:
    """Set the y of a column's boxes and gaps as near to `preferred` as they fit, in their order."""
    offsets, runs = [], []
    used = 0.0
    for slot, y in zip(column, preferred, strict=True):
        offsets.append(used + slot.room / 2)
        used += slot.room
        runs.append([y - offsets[-1]])
        while len(runs) > 1 and fmean(runs[-2]) > fmean(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
    shifts = (shift for run in runs for shift in [fmean(run)] * len(run))
    for slot, offset, shift in zip(column, offsets, shifts, strict=True):
        slot.y = offset + shift


def _add_unconnected(columns: Sequence[list[Slot]], unconnected: Sequence[Slot]) -> None:
    """Put the boxes that have no arrows at the bottom of the first column."""
    bottom = max((slot.y + slot.room / 2 for slot in columns[0]), default=0)
    for number, slot in enumerate(unconnected):
        slot.y = bottom + (number + 0.5) * slot.room
        columns[0].append(slot)


def _spread(columns: Sequence[Sequence[Slot]]) -> float:
    """Set the x and width of each column's boxes and gaps, and return the graph's total width.

    A column is as wide as its widest box.
    """
    x: float = _MARGIN
    for column in columns:
        width = round(max(_text_width(slot.box) for slot in column if slot.box)) + _BOX_PADDING
        for slot in column:
            slot.x, slot.width = x, width
        x += width + _COLUMN_GAP
    return x - _COLUMN_GAP + _MARGIN


def _text_width(box: Box) -> float:
    return max(len(box.label) * _LETTER_WIDTH, (len(box.caption) + 2) * _CAPTION_LETTER_WIDTH)
