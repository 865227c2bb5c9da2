"""Workflow commands, which GitHub Actions shows as annotations on a run."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from wheelfix.model.report import PackageReport, Report
from wheelfix.report.digest import shown
from wheelfix.report.faults import faults, focus, subject
from wheelfix.report.text import counted

# GitHub shows this many of each level for one step, and drops the rest without a word.
_MOST_PER_LEVEL = 10
_LEVELS = ("error", "warning")
_LONGEST_NAME = 200


class _Annotation(NamedTuple):
    level: str
    title: str
    lines: tuple[str, ...]


def render_annotations(report: Report) -> str:
    """Return the report's errors and warnings as GitHub Actions annotations, one on each line.

    GitHub shows only ten of each level, so any more are counted in a closing notice.
    """
    # Interleave the packages' annotations, so that one package cannot use up GitHub's limit.
    turns = zip_longest(*(_annotations(package, report.command) for package in report.packages))
    annotations = [annotation for turn in turns for annotation in turn if annotation]
    commands, dropped = [], []
    for level in _LEVELS:
        of_level = [annotation for annotation in annotations if annotation.level == level]
        commands += of_level[:_MOST_PER_LEVEL]
        if count := len(of_level[_MOST_PER_LEVEL:]):
            dropped.append(counted(count, f"more {level}"))
    if dropped:
        text = f"Not annotated: {' and '.join(dropped)}. Pass -v or --report to see them all."
        commands.append(_Annotation("notice", "wheelfix", (text,)))
    return "".join(map(_command, commands))


def _annotations(package: PackageReport, command: str) -> Iterator[_Annotation]:
    name = shown(package.input.name or package.input, _LONGEST_NAME)
    if package.error:
        yield _Annotation("error", f"wheelfix could not process {name}", (package.error,))
    for fault in faults(focus(package, command).findings):
        if fault.label in _LEVELS:
            files = [shown(file, _LONGEST_NAME) for file in fault.files]
            lines = (f"{subject(files)} {fault.problem}.", fault.remedy)
            where = f"{shown(fault.package, _LONGEST_NAME)} of {name}" if fault.package else name
            yield _Annotation(fault.label, f"{fault.rule} in {where}", lines)


def _command(annotation: _Annotation) -> str:
    """Format an annotation as a GitHub Actions command, such as "::error title=...::message".

    It has no `file` property: that must be a path in the repository, which a file in a package is
    not.
    """
    # `shown` has already spelled out line breaks, the only other characters that need escaping.
    title = annotation.title.replace("%", "%25").replace(":", "%3A").replace(",", "%2C")
    message = "%0A".join(shown(line).replace("%", "%25") for line in annotation.lines if line)
    return f"::{annotation.level} title={title}::{message}\n"
