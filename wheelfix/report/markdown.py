"""The Markdown report, for the summary of a CI job.

GitHub makes links, mentions and emoji of text even where it is escaped, but never inside a code
span. So all that may come from a package goes into one, unless it is an ordinary word.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from wheelfix.model.report import Finding, PackageReport, Report, Search
from wheelfix.names import size
from wheelfix.report import digest
from wheelfix.report.digest import Edits, shown
from wheelfix.report.faults import Fault, by_package, faults_by_rule, focus
from wheelfix.report.text import ROUTES, counted

_MOST_BYTES = 1_000_000  # GitHub refuses a summary of more than 1 MiB
_MOST_PACKAGES, _MOST_ROWS, _MOST_FAULTS, _MOST_FILES, _MOST_SIZES = 100, 100, 20, 3, 10
_PIECES = r"`(wheelfix [a-z]+)`(?= |$)|[^ ]+"
_ORDINARY = r"\(?(?:[A-Za-z]+(?:['-][A-Za-z]+)*|[0-9]{1,4})\)?[,.;:]?"


def render_markdown(report: Report) -> str:
    """Return the report as Markdown, cut short if it would not fit in a GitHub job summary."""
    kept, room = [], _MOST_BYTES
    for block in _blocks(report):
        room -= len(block.encode()) + 2
        if room < 0:
            kept.append("The rest does not fit in a job summary. The JSON report has it all.")
            break
        kept.append(block)
    return "\n\n".join(kept) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    """Yield the report's Markdown blocks. Each stands alone, so the page can end after any."""
    packages = digest.worst_first(report)
    title = f"wheelfix {report.command}"
    if len(packages) == 1:
        yield f"## {_verdict(packages[0], report)}"
        yield f"{title} {_code(packages[0].input)}"
        yield from _package(packages[0], report)
        return
    yield f"## {'❌' if report.exit_status else '✅'} {digest.totals(report)}"
    rows = [(_code(package.input), _verdict(package, report)) for package in packages]
    yield _table((title, "Verdict"), rows, _MOST_PACKAGES)
    for package in packages:
        yield f"### {_code(package.input)}"
        yield _verdict(package, report)
        yield from _package(package, report)


def _verdict(package: PackageReport, report: Report) -> str:
    return f"{'❌' if package.exit_status else '✅'} {digest.headline(package, report)}"


def _package(package: PackageReport, report: Report) -> Iterator[str]:
    if package.error:
        yield f"**Error:** {_prose(package.error)}"
    if facts := digest.facts(package, report):
        yield "\n".join(f"- **{name}:** {_fact(name, value)}" for name, value in facts)
    findings, rest, would_fix = focus(package, report.command)
    for heading, its_own in by_package(findings):
        if heading:
            yield f"#### {_code(heading)}"
        yield from _by_rule(its_own)
    if would_fix:
        lines = "\n".join(map(_problem, would_fix))
        yield f"Once nothing blocks it, the repair would fix:\n\n{lines}"
    if rest:
        yield f"Left out here: {rest}. The JSON report lists them all."
    if package.changes:
        edits = counted(len(package.changes), "planned edit" if report.dry_run else "edit")
        yield _folded(edits, _edits(digest.edits(package.changes)))
    if changed := [each for each in package.sizes if each.before != each.after]:
        changed.sort(key=lambda each: -abs(each.after - each.before))
        rows = [
            (_code(c.file), size(c.before), size(c.after), digest.signed_size(c.after - c.before))
            for c in changed
        ]
        table = _table(("File", "Before", "After", "Change"), rows, _MOST_SIZES)
        yield _folded("Where the size went", table)
    yield from map(_search, package.searches)


def _by_rule(findings: Sequence[Finding]) -> Iterator[str]:
    for (label, rule), faults in faults_by_rule(findings).items():
        count = len(faults)
        if label in ("error", "warning"):
            yield f"**{label.capitalize()}** {_code(rule)} ({count:,})\n\n{_faults(faults)}"
        else:
            yield _folded(f"{label.capitalize()}: {rule} ({count:,})", _faults(faults))


def _fact(name: str, value: str) -> str:
    return value if name == "Size" else _prose(value)


def _problem(fault: Fault) -> str:
    subject = f"Each of {_files(fault.files)}" if fault.count > 1 else _files(fault.files)
    return f"- {subject} {_prose(fault.problem)}."


def _faults(faults: Sequence[Fault]) -> str:
    lines = []
    for fault in faults[:_MOST_FAULTS]:
        lines.append(_problem(fault))
        if fault.remedy:
            lines.append(f"  - → {_prose(fault.remedy)}")
    if rest := len(faults[_MOST_FAULTS:]):
        lines.append(f"- {digest.left_out(rest)}")
    return "\n".join(lines)


def _files(files: Sequence[str]) -> str:
    names = ", ".join(map(_code, files[:_MOST_FILES])) or "The package"
    return f"{names} and {len(files) - _MOST_FILES:,} more" if files[_MOST_FILES:] else names


def _edits(groups: Iterable[Edits]) -> str:
    rows = [
        (
            "" if number else _files(group.files),
            _prose(digest.edit_name(change)),
            _code(change.old) if change.old else "(none)",
            _code(change.new) if change.new else "(none)",
        )
        for group in groups
        for number, change in enumerate(group.changes)
    ]
    return _table(("File", "Edit", "Before", "After"), rows, _MOST_ROWS)


def _search(search: Search) -> str:
    verb = "opens" if search.dlopen else "needs"
    heading = f"{_code(search.needed_by[0])} {verb} {_code(search.library)}"
    rows = [(_code(s.place), _prose(s.source), _prose(s.outcome)) for s in search.steps]
    table = _table(("Place", "From", "Outcome"), rows, _MOST_ROWS)
    return f"{heading}: {ROUTES[search.route]}\n\n{table}"


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]], most: int) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows[:most])]
    if len(rows) > most:
        lines += ["", digest.left_out(len(rows) - most)]
    return "\n".join(lines)


def _folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def _code(text: object) -> str:
    """Return text as a code span. Backticks and "|" are escaped, as they would end it or a cell."""
    plain = shown(text).replace("`", r"\x60").replace("|", r"\x7c")
    return f"`{plain or ' '}`"


def _prose(text: str) -> str:
    """Return text as Markdown, with paths, flags and other unusual words in code spans.

    Ordinary words and numbers of up to four digits stay as they are. The caller must not put the
    result at the start of a line, where a number could begin a list.
    """
    ordinary = re.compile(_ORDINARY)

    def piece(match: re.Match[str]) -> str:
        if match[0] == "→" or ordinary.fullmatch(match[0]):
            return match[0]
        name = match[1] or match[0]
        bare = name[:-1] if len(name) > 1 and name[-1] in ",.;:)" else name
        return _code(bare) + name[len(bare) :]

    return re.sub(_PIECES, piece, shown(text))
