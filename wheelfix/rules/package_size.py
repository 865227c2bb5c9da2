"""Results that are too large for their index, or far larger than the wheel that was built."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import SharedObject
from wheelfix.names import listing, size
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.rule import Rule
from wheelfix.rules.shared.topics import Written
from wheelfix.settings.systems import WHEEL_POLICIES

RULE = Rule(
    name="package-size",
    summary="A result that PyPI would refuse, or that a repair made many times larger",
    scope="Only for a wheel that repair or merge writes, and not under the local policy. It is a "
    "warning, or a note if the input was already too large and grew little.",
    symptom='The upload fails with "File too large", or users download far more than they need.',
    cause="The repair copied in large libraries, which other projects' wheels may provide.",
    fix="Require a project that provides the largest copies, or make them smaller. If PyPI has "
    "granted a larger limit, set upload-bytes under [limits] in a policy.",
    rank=215,
)

_MANY_TIMES = 10
_MOST_NAMED = 3
_RAISE_THE_LIMIT = (
    "If the index allows this project more, set upload-bytes under [limits] in a policy file."
)


class _Copy(NamedTuple):
    """A library or a data file that the repair copied in."""

    name: str  # its file name on this machine
    stored_size: int
    library: SharedObject | None


@RULE.check_each(topics.WRITTEN)
def too_large(context: Context, written: Written) -> Iterator[Proposal]:
    """Report a wheel that is over the policy's upload limit, or that has grown manyfold."""
    if not context.traits.has_tags or context.policy.tags not in WHEEL_POLICIES:
        return
    limit, before = context.policy.upload_bytes, sum(written.input_sizes)
    # A ratio alone means nothing: a small module that gains a database client grows a hundredfold.
    # Published wheels vendor up to about a third of PyPI's limit.
    grew_much = written.size - before > limit // 2
    if written.size > limit:
        excess = f"{size(written.size - limit)} over the upload limit of {size(limit)}"
        problem = f"comes to {size(written.size)}, which is {excess}"
        if max(written.input_sizes) > limit and not grew_much:
            # A project that builds such wheels has probably been granted a larger limit.
            problem += ". Its input was over the limit too"
            yield RULE.note(None, problem, _RAISE_THE_LIMIT, subject="limit")
        else:
            yield _warning(context, written, problem, _RAISE_THE_LIMIT, "limit")
    elif grew_much and written.size >= _MANY_TIMES * before:
        problem = f"grows from {size(before)} to {size(written.size)}"
        accept = f"To accept the growth, pass --ignore {RULE.name}:growth."
        yield _warning(context, written, problem, accept, "growth")


def _warning(
    context: Context, written: Written, problem: str, last_resort: str, subject: str
) -> Proposal:
    """Return a warning that adds the largest copies to `problem`, with ways to do without them."""
    copies = _largest_copies(written)
    if copies:
        named = listing(f"{copy.name} ({size(copy.stored_size)})" for copy in copies)
        largest = "copies, compressed, are" if copies[1:] else "copy, compressed, is"
        problem += f". Its largest {largest} {named}"
    remedies = list(_requirements_instead(context, copies))
    if len(written.input_sizes) > 1:
        remedies.append("Publish the two wheels without merging them.")
    elif copies:
        remedies.append("Link smaller or stripped builds, or --exclude what users will have.")
    return RULE.warning(None, problem, " ".join([*remedies, last_resort]), subject=subject)


def _largest_copies(written: Written) -> list[_Copy]:
    """Return the few copies that take the most room in the wheel, the largest first."""
    libraries = {library.label: library for library in written.libraries}
    copies = [
        _Copy(os.path.basename(change.old), stored_size, libraries.get(change.old))
        for change in written.changes
        if change.kind == "copy"
        and change.old
        and (stored_size := written.stored_sizes.get(change.file or ""))
    ]
    return sorted(copies, key=lambda copy: (-copy.stored_size, copy.name))[:_MOST_NAMED]


def _requirements_instead(context: Context, copies: list[_Copy]) -> Iterator[str]:
    """Yield a sentence for each project, or choice of projects, that has some of the copies."""
    provided: dict[tuple[str, ...], list[str]] = {}
    for copy in copies:
        if copy.library and (projects := _projects_with(context, copy.library)):
            provided.setdefault(tuple(projects), []).append(copy.name)
    for others, names in provided.items():
        flags = " or ".join(option("--add-requirement", project) for project in others)
        yield f"To get {listing(names)} from another project and not as a copy, pass {flags}."


def _projects_with(context: Context, library: SharedObject) -> list[str]:
    """Return the names of the projects whose wheels have this library."""
    projects = context.projects
    holders = ((each.project, n) for n in context.names_of(library) for each in projects.holders(n))
    return sorted({project for project, n in holders if projects.is_worth_requiring(project, n)})
