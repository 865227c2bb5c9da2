"""The parts of the HTML report that are lists: findings, edits and sizes."""

import posixpath
import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from wheelfix.judging.catalogue import rule_named
from wheelfix.model.report import Change, PackageReport, SizeChange
from wheelfix.names import size
from wheelfix.report import digest
from wheelfix.report.digest import Edits
from wheelfix.report.faults import Fault, by_package, faults_by_rule
from wheelfix.report.html.markup import Markup, code, folded, join, long_list, tag
from wheelfix.report.text import counted

_MOST_ENTRIES = 300
_MOST_FILES = 1500  # shared between the entries of one list
_COMMANDS = r"`(wheelfix [a-z]+)`"
_SIGNS = {"error": "✕", "warning": "!", "fixed": "✓", "unverified": "?", "note": "i"}


def findings(package: PackageReport) -> Markup:
    """Render a package's findings, as one card for each rule and status, such as "fixed"."""
    cards = []
    for heading, its_own in by_package(package.findings):
        if heading:
            cards.append(tag("h3", code(heading)))
        groups = faults_by_rule(its_own, by_cause=False)
        cards += (_rule(label, rule, faults) for (label, rule), faults in groups.items())
    return join(cards)


def _rule(label: str, name: str, faults: Sequence[Fault]) -> Markup:
    most_files = _files_for_each(faults)
    # A remedy that consecutive faults share is printed once, after the last of them. It is also
    # printed where the list is folded or cut, so that no visible fault lacks it.
    last_of_runs = {list(run)[-1] for _, run in groupby(faults, lambda fault: fault.remedy)}
    visible = 8 if label == "error" else 3
    last_of_runs |= {faults[cut - 1] for cut in (visible, _MOST_ENTRIES) if len(faults) > cut}

    def entry(fault: Fault) -> Markup:
        remedy = tag("p.remedy", prose(fault.remedy))
        return tag(
            "div.fault",
            _about_files(fault.files, most_files, " ", fault.problem),
            remedy if fault.remedy and fault in last_of_runs else None,
        )

    badge = tag(f"span.badge.{label}", f"{_SIGNS[label]} {label}")
    count = tag("span.aside", counted(sum(fault.count for fault in faults), "finding"))
    return tag(
        "div.card.rule",
        tag("h3", badge, " ", name, " ", count),
        long_list(faults, entry, visible, _MOST_ENTRIES),
        _explanation(name),
    )


def _explanation(name: str) -> Markup:
    rule = rule_named(name)
    parts = {"Finds": rule.description, "Symptom": rule.symptom, "Cause": rule.cause}
    rows = ((tag("dt", k), tag("dd", text)) for k, text in (parts | {"Fix": rule.fix}).items())
    return tag("div.about", folded("About this rule", tag("dl", rows)))


def prose(text: str) -> Markup:
    """Render a message as HTML, with each backquoted wheelfix command as code."""
    pieces = re.split(_COMMANDS, text)
    return join(code(piece) if number % 2 else piece for number, piece in enumerate(pieces))


def _files_for_each(entries: Sequence[Fault] | Sequence[Edits]) -> int:
    """Return how many file names each entry may list: its share of _MOST_FILES, but at least 5."""
    return max(5, _MOST_FILES // max(1, sum(len(entry.files) > 1 for entry in entries)))


def _about_files(files: Sequence[str], most: int, *predicate: str) -> Markup:
    """Render a sentence whose subject is `files`, followed by the words of `predicate`.

    The subject is "The package" if `files` is empty, and the file's name if there is one. For
    several it is "Each of N files", in a <details> element that lists up to `most` names.
    """
    if len(files) > 1:
        return folded([f"Each of {len(files):,} files", *predicate], name_list(files, most))
    return tag("p", code(files[0]) if files else "The package", predicate)


def name_list(names: Sequence[str], most: int) -> Markup:
    """Render up to `most` names as a list, with a count of the rest."""
    rest = tag("li.aside", digest.left_out(len(names) - most)) if len(names) > most else None
    return tag("ul.names", (tag("li", code(name)) for name in names[:most]), rest)


def edits(package: PackageReport) -> Markup:
    """Render the changes as a before-and-after table. Files with equal changes share an entry."""
    groups = digest.edits(package.changes)
    most_files = _files_for_each(groups)

    def entry(group: Edits) -> Markup:
        heading = _about_files(group.files, most_files)
        return tag("div.entry.edits", heading, long_list(group.changes, _edit, 12, 50))

    columns = tag("div.edit.columns", (tag("span", name) for name in ("Edit", "Before", "After")))
    return tag("div.card", columns, long_list(groups, entry, 6, _MOST_ENTRIES))


def _edit(change: Change) -> Markup:
    old, new = change.old or "", change.new or ""
    return tag(
        "div.edit",
        tag("span.kind", digest.edit_name(change)),
        tag("del", _with_difference(old, new)) if old else tag("span.none", "none"),
        tag("ins", _with_difference(new, old)) if new else tag("span.none", "none"),
    )


def _with_difference(text: str, other: str) -> Markup:
    """Render `text`, with the characters that it adds to `other` in bold, such as a name's hash.

    Nothing is bold unless `text` is `other` with one run of characters inserted.
    """
    start = len(posixpath.commonprefix([text, other]))
    end = len(text) - len(posixpath.commonprefix([text[start:][::-1], other[start:][::-1]]))
    shared = start + len(text) - end
    if start == end or not 0 < len(other) <= shared:
        return join(text)
    return join(text[:start], tag("b", text[start:end]), text[end:])


class _Bar(NamedTuple):
    name: str
    amount: int
    figure: str
    detail: str = ""


def growth(package: PackageReport, is_wheel: bool) -> Markup:
    """Render a bar chart of how much each file grew or shrank in the repair.

    `is_wheel` only changes the caption, which says whether the sizes are compressed ones.
    """
    changed = [each for each in package.sizes if each.before != each.after]
    kinds: dict[str, list[SizeChange]] = {"added": [], "changed": [], "removed": []}
    for each in changed:
        if not each.after:
            kinds["removed"].append(each)
        elif not each.before:
            kinds["added"].append(each)
        else:
            kinds["changed"].append(each)
    summary = "; ".join(
        f"{counted(len(files), 'file')} {kind}, "
        + digest.signed_size(sum(file.after - file.before for file in files))
        for kind, files in kinds.items()
        if files
    )
    unit = "as compressed in the wheel" if is_wheel else "before any compression"
    return _bars(f"{summary}. Sizes are {unit}.", [*map(_change_bar, changed)])


def _change_bar(change: SizeChange) -> _Bar:
    amount, detail = change.after - change.before, "new" if change.after else "removed"
    if change.before and change.after:
        detail = f"{size(change.before)} → {size(change.after)}"
    return _Bar(change.file, amount, digest.signed_size(amount), detail)


def largest(package: PackageReport) -> Markup:
    """Render a bar chart of the sizes of the package's binaries."""
    sizes = {binary.file: binary.size for binary in package.binaries if binary.in_package}
    summary = f"{counted(len(sizes), 'binary', 'binaries')}, {size(sum(sizes.values()))} installed."
    return _bars(summary, [_Bar(file, amount, size(amount)) for file, amount in sizes.items()])


def _bars(summary: str, bars: Sequence[_Bar]) -> Markup:
    ordered = sorted(bars, key=lambda bar: -abs(bar.amount))
    scale = 100 / max(1, abs(ordered[0].amount))

    def row(bar: _Bar) -> Markup:
        # SVG, because the page's security policy allows no style attribute.
        width = f"{max(0.4, abs(bar.amount) * scale):.1f}%"
        shape = tag("rect.less" if bar.amount < 0 else "rect", width=width, height="100%", rx=2)
        return tag(
            "div.bar",
            tag("span", code(bar.name), " ", tag("span.aside", bar.detail)),
            tag("svg", shape, aria_hidden="true"),
            tag("span.figure", bar.figure),
        )

    return tag("div.card", tag("p.summary", summary), long_list(ordered, row, 8, _MOST_ENTRIES))
