"""Summaries and groupings that the HTML, Markdown and GitHub reports share."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from wheelfix.grouping import grouped
from wheelfix.model.report import Change, PackageReport, Report, Status
from wheelfix.names import size
from wheelfix.report.faults import verdict
from wheelfix.report.text import counted, gpus_served, printable
from wheelfix.structures import structure

_LONGEST_TEXT = 2000
_COMMANDS_THAT_ONLY_READ = ("check", "show", "why")


@structure()
class Edits:
    """A group of files that all got the same changes."""

    files: tuple[str, ...]  # empty for changes to the package as a whole
    changes: tuple[Change, ...]


def shown(text: object, longest: int = _LONGEST_TEXT) -> str:
    """Return text made printable and cut to `longest` characters by dropping its middle.

    The start and the end are kept, since that is where two long paths usually differ.
    """
    plain = printable(text)
    half = (longest - 1) // 2
    return plain if len(plain) <= longest else f"{plain[:half]}…{plain[-half:]}"


def edits(changes: Iterable[Change]) -> list[Edits]:
    """Group the files that got the same changes. Changes to the package as a whole come first."""
    by_file = grouped(changes, lambda change: change.file)
    whole = by_file.pop(None, [])
    alike = grouped(by_file, lambda file: tuple(replace(c, file=None) for c in by_file[file]))
    groups = [Edits(tuple(map(str, files)), made) for made, files in alike.items()]
    return [Edits((), tuple(whole)), *groups] if whole else groups


def edit_name(change: Change) -> str:
    """Return a change's label for a table, such as "needed (arm64)" or "copy (from zlib1g)"."""
    if change.arch:
        return f"{change.kind} ({change.arch})"
    if change.owner:
        return f"{change.kind} (from {change.owner})"
    return change.kind


def worst_first(report: Report) -> list[PackageReport]:
    """Return the packages that could not be processed, then those that failed, then the rest."""
    return sorted(report.packages, key=lambda package: -package.exit_status)


def headline(package: PackageReport, report: Report) -> str:
    """Return a package's outcome as a heading, such as "Repaired: 3 fixed"."""
    if report.command == "why" and package.status is Status.OK:
        return f"{counted(len(package.searches), 'search', 'searches')} by the loader"
    word, colon, counts = verdict(package, report.command, report.dry_run).partition(":")
    return ("OK" if word == Status.OK else word.capitalize()) + colon + counts


def totals(report: Report) -> str:
    """Return the count of packages by status, such as "3 packages: 1 failed, 2 repaired"."""
    counts = Counter(package.status for package in report.packages)
    words = {
        Status.ERROR: "could not be processed",
        Status.FAILED: "failed",
        Status.REPAIRED: "would be repaired" if report.dry_run else "repaired",
        Status.OK: "OK",
    }
    parts = ", ".join(f"{counts[status]:,} {words[status]}" for status in words if counts[status])
    return counted(len(report.packages), "package") + (f": {parts}" if parts else "")


def signed_size(count: int) -> str:
    """Format a change in bytes with its sign, such as "+1.2 MB"."""
    return f"+{size(count)}" if count > 0 else size(count)


def facts(package: PackageReport, report: Report) -> list[tuple[str, str]]:
    """Return the (name, value) rows that head a package's report, such as ("Size", "1.2 MB")."""
    rows = [("Wrote", _wrote_fact(package, report)), ("Tag", _tag_fact(package))]
    if package.best_tag and not package.output_tags:
        rows.append(("Best tag", package.best_tag))
    rows.append(("CPU level", " or ".join(package.cpu_levels)))
    rows.append(("GPUs", gpus_served(package)))
    rows.append(("Size", _size_fact(package)))
    if package.policy:
        rows.append(("Examined", counted(package.binaries_examined, "binary", "binaries")))
        rows.append(("Policy", package.policy))
    if package.patchelf:
        rows.append(("Editor", f"patchelf {package.patchelf.version}"))
        rows += [("Warning", text) for text in package.patchelf.warnings]
    return [(name, value) for name, value in rows if value]


def _wrote_fact(package: PackageReport, report: Report) -> str:
    if report.dry_run:
        return "nothing: this was a dry run"
    if package.output:
        return str(package.output)
    if package.exit_status and report.command not in _COMMANDS_THAT_ONLY_READ:
        return "nothing"
    return ""


def _tag_fact(package: PackageReport) -> str:
    text = " ".join(package.input_tags)
    if package.output_tags and package.output_tags != package.input_tags:
        text += f" → {' '.join(package.output_tags)}"
    return text


def _size_fact(package: PackageReport) -> str:
    if package.input_size is None:
        return ""
    text = size(package.input_size)
    if package.status is Status.REPAIRED and package.output_size is not None:
        growth = signed_size(package.output_size - package.input_size)
        text += f" → {size(package.output_size)} ({growth})"
    return text


def left_out(count: int) -> str:
    """Return the sentence that ends a list from which `count` items were cut."""
    return f"Left out here: {count:,} more. The JSON report lists them all."
