"""A rule: its name and texts, the checks that belong to it, and the findings that they make."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypedDict, TypeVar, Unpack

from wheelfix.model.fixes import Fix, Proposal
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.model.report import Finding, Severity

if TYPE_CHECKING:
    from wheelfix.resolving.context.context import Context

Item = TypeVar("Item")
Key = TypeVar("Key")
Where = SharedObject | str | None  # a binary, a member's name, or the whole package
GraphCheck = Callable[["Context", Graph], Iterable[Proposal]]


class Topic(Generic[Item]):
    """A part of the report. `items` gives what its `check_each` checks are shown, one by one."""

    def __init__(self, items: Callable[["Context", Graph], Iterable[Item]] | None = None) -> None:
        self.items = items


class Check(NamedTuple):
    rule: "Rule"
    topic: Topic[Any]
    run: Callable[["Context", Any], Iterable[Proposal]]
    takes_item: bool  # or else the graph


class Details(TypedDict, total=False):
    subject: str  # the library, search path or symbol concerned
    requested: bool  # an option asked for the fixes, so they are made even if the rule is off
    cause: str  # what it shares with the findings on other files, reading on from their names


class Rule(NamedTuple):
    name: str
    summary: str
    symptom: str
    cause: str
    fix: str
    scope: str = ""  # what else it covers, and when it is less than an error
    rank: int = 1000  # its place in lists, and among the findings of one topic

    @property
    def description(self) -> str:
        return f"{self.summary}. {self.scope}".rstrip()

    def check(self, topic: Topic[Any]) -> Callable[[GraphCheck], Check]:
        """Decorates a function that looks at the whole graph."""
        return lambda function: Check(self, topic, function, takes_item=False)

    def check_each(
        self, topic: Topic[Item]
    ) -> Callable[[Callable[["Context", Item], Iterable[Proposal]]], Check]:
        """Decorates a function that looks at one of the topic's items."""
        return lambda function: Check(self, topic, function, takes_item=True)

    def found(
        self,
        severity: Severity,
        where: Where,
        problem: str,
        remedy: str = "",
        *fixes: Fix,
        **details: Unpack[Details],
    ) -> Proposal:
        """`problem` reads on from the file's name: "needs libx, which ..."."""
        file = where.label if isinstance(where, SharedObject) else where
        subject, cause = details.get("subject", ""), details.get("cause", "")
        finding = Finding(self.name, severity, file, problem, remedy, subject, cause=cause)
        requested = bool(fixes) and details.get("requested", False)
        return Proposal(finding, fixes, requested)

    def error(
        self, where: Where, problem: str, remedy: str = "", *fixes: Fix, **details: Unpack[Details]
    ) -> Proposal:
        """A user would hit this."""
        return self.found(Severity.ERROR, where, problem, remedy, *fixes, **details)

    def warning(
        self, where: Where, problem: str, remedy: str = "", *fixes: Fix, **details: Unpack[Details]
    ) -> Proposal:
        """The fault is latent."""
        return self.found(Severity.WARNING, where, problem, remedy, *fixes, **details)

    def note(
        self, where: Where, problem: str, remedy: str = "", *fixes: Fix, **details: Unpack[Details]
    ) -> Proposal:
        return self.found(Severity.NOTE, where, problem, remedy, *fixes, **details)

    def unverified(
        self, where: Where, problem: str, remedy: str = "", *, subject: str = ""
    ) -> Proposal:
        """Neither passed in silence nor failed."""
        note = self.note(where, problem, remedy, subject=subject)
        return Proposal(replace(note.finding, unverified=True))

    def refusal(self, where: Where, problem: str, remedy: str = "") -> Proposal:
        """The work cannot be done or proved, so there is no result for a setting to let through."""
        return self.error(where, problem, remedy)._replace(refusal=True)


def error_if(a_user_would_hit_it: bool) -> Severity:
    return Severity.ERROR if a_user_would_hit_it else Severity.WARNING


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
