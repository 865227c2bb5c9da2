"""Describe a repair's changes for the terminal, as a summary or one by one."""

import posixpath
from collections.abc import Iterator, Sequence

from wheelfix.grouping import grouped
from wheelfix.model.report import Change, PackageReport
from wheelfix.names import listing, size, without_hashes
from wheelfix.report.text import counted

_MOST_OF_A_KIND, _MOST_COPIES_IN_FULL, _MOST_NAMES = 8, 4, 12
_MOST_CONTRIBUTORS, _LEAST_GROWTH = 5, 10_000
_PER_BINARY = {
    "needed": "changed the needed libraries of",
    "search-path": "set the search path of",
    "interpreter": "set the interpreter of",
    "executable-stack": "cleared the executable stack of",
    "binding": "rebound the C++ runtime's symbols in",
    "variable": "gave a variable a private name in",
    "alignment": "realigned",
    "header": "healed the header of",
    "mode": "set the run bit of",
    "strip": "stripped",
    "signature": "signed",
    "join": "joined the slices of",
}
_NOT_SUMMARISED = ("name", "tag")
_RULES_THAT_REMOVE_PATHS = ("unsafe-search-path", "driver-library")


def describe(change: Change) -> str:
    """Return one change as a phrase to print under its file, such as "moved from lib/a.so"."""
    old, new = change.old, change.new
    if change.kind == "copy":
        return f"copied from {old}{_owner(change)}"
    if change.kind == "create":
        return f"added: {new}"
    if change.kind == "hook":
        return f"{new}"
    if change.kind == "remove":
        return "removed"
    if change.kind == "move":
        return f"moved from {old}"
    what = f"{change.kind} ({change.arch})" if change.arch else change.kind
    return f"{what}: {old or '(none)'} -> {new or '(none)'}"


def _owner(change: Change) -> str:
    return f" (package {change.owner})" if change.owner else ""


def summary(package: PackageReport) -> Iterator[str]:
    """Yield the lines that sum up a package's changes when there is no -v.

    Copied, added and removed files are named, up to a limit. Edits are counted, as in "stripped 3
    binaries".
    """
    by_kind = grouped(package.changes, lambda change: change.kind)
    for kind, group in by_kind.items():
        if kind not in _PER_BINARY and kind not in _NOT_SUMMARISED:
            lines = list(_copies(group) if kind == "copy" else map(_summary_line, group))
            yield from lines[:_MOST_OF_A_KIND]
            if rest := lines[_MOST_OF_A_KIND:]:
                yield f"and {len(rest):,} more (-v lists them)"
    if paths := _removed_search_paths(package):
        yield f"removed the search {'paths' if paths[1:] else 'path'} {listing(paths, 3)}"
    for kind, verb in _PER_BINARY.items():
        if files := {change.file for change in by_kind.get(kind, ())}:
            yield f"{verb} {counted(len(files), 'binary', 'binaries')}"
    if by_kind.keys() == {"tag"}:
        yield "changed the tag, and nothing else"


def _removed_search_paths(package: PackageReport) -> list[str]:
    fixed = (f for f in package.findings if f.fixed and f.rule in _RULES_THAT_REMOVE_PATHS)
    return list(dict.fromkeys(finding.subject or "(empty)" for finding in fixed))


def _copies(changes: Sequence[Change]) -> Iterator[str]:
    """Yield a line for each copied file or, if there are many, for each source directory."""
    if len(changes) <= _MOST_COPIES_IN_FULL:
        for change in changes:
            yield f"copied {change.file} from {posixpath.dirname(change.old or '')}{_owner(change)}"
        return
    paths = (change.old or "" for change in changes)
    for directory, alike in grouped(paths, posixpath.dirname).items():
        names = list(map(posixpath.basename, alike))
        count = counted(len(names), "file")
        yield f"copied {count} from {directory}: {listing(names, _MOST_NAMES)}"


def _summary_line(change: Change) -> str:
    file, old, new = change.file, change.old, change.new
    if change.kind == "create":
        return f"added {file}: {new}"
    if change.kind == "hook":
        return f"edited {file}, which now {new}"
    if change.kind == "remove":
        return f"removed {file}"
    if change.kind == "move":
        return f"moved {old} to {file}"
    if change.kind == "symlink":
        return f"made {file} a symlink to {new}"
    if change.kind == "requirement":
        return f"added the requirement {new}" if new else f"removed the requirement {old}"
    if change.kind == "version":
        return f"changed the version from {old} to {new}"
    return f"replaced {old} with {new}" if old else f"added {new}"


def growth(package: PackageReport) -> str:
    """Return a phrase that names the files that grew most in a repair.

    An example is "80% of what was added is libfoo.so (2.0 MB)". Return "" if no file grew, or if
    nothing was copied and under 10 kB was added.
    """
    grown = [(each.after - each.before, each.file) for each in package.sizes]
    grown = sorted((item for item in grown if item[0] > 0), reverse=True)
    total = sum(added for added, _ in grown)
    has_copies = any(change.kind == "copy" for change in package.changes)
    if not total or (total < _LEAST_GROWTH and not has_copies):
        return ""
    names, share = [], 0
    for added, file in grown[:_MOST_CONTRIBUTORS]:
        names.append(f"{without_hashes(posixpath.basename(file))} ({size(added)})")
        share += added
        if 2 * share > total:
            break
    return f"{100 * share // total}% of what was added is {listing(names)}"
