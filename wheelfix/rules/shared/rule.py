"""Define rules: their names and texts, their checks, and the findings that those make."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypedDict, TypeVar, Unpack

from wheelfix.model.fixes import Fix, Proposal
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.model.report import Finding, Severity

if TYPE_CHECKING:
    from wheelfix.resolving.context.context import Context

Item = TypeVar("Item")
Where = SharedObject | str | None  # a binary, a member's name, or the whole package
GraphCheck = Callable[["Context", Graph], Iterable[Proposal]]


class Topic(Generic[Item]):
    """A section of the report. `items` yields what is passed to its `check_each` checks."""

    def __init__(self, items: Callable[["Context", Graph], Iterable[Item]] | None = None) -> None:
        self.items = items


class Check(NamedTuple):
    """A function that looks for one fault, with the rule and report section that it belongs to."""

    rule: "Rule"
    topic: Topic[Any]
    run: Callable[["Context", Any], Iterable[Proposal]]
    takes_item: bool  # `run` takes one of the topic's items, and not the graph


class Details(TypedDict, total=False):
    """The optional keyword arguments of `Rule.found`, `error`, `warning` and `note`."""

    subject: str  # the library, search path or symbol concerned
    requested: bool  # an option asked for the fixes, so they are made even if the rule is off
    cause: str  # a problem text that findings on several files share, to be shown only once


class Rule(NamedTuple):
    """A kind of fault, with the texts that document it and the methods that report it."""

    name: str
    summary: str
    symptom: str
    cause: str
    fix: str
    scope: str = ""  # what else it covers, and when it is less than an error
    rank: int = 1000  # its place in lists, and among the findings of one topic

    @property
    def description(self) -> str:
        """The summary and the scope, as one paragraph."""
        return f"{self.summary}. {self.scope}".rstrip()

    def check(self, topic: Topic[Any]) -> Callable[[GraphCheck], Check]:
        """Return a decorator that makes a function of (context, graph) a Check of this rule."""
        return lambda function: Check(self, topic, function, takes_item=False)

    def check_each(
        self, topic: Topic[Item]
    ) -> Callable[[Callable[["Context", Item], Iterable[Proposal]]], Check]:
        """Return a decorator that makes a function of (context, item) a Check of this rule.

        The function is called once for each item of the topic, such as each needed library or
        search path.
        """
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
        """Return a finding of this rule with the given severity, together with its fixes.

        `problem` continues a sentence that starts with the file's name: "needs libx, which ...".
        """
        file = where.label if isinstance(where, SharedObject) else where
        subject, cause = details.get("subject", ""), details.get("cause", "")
        finding = Finding(self.name, severity, file, problem, remedy, subject, cause=cause)
        requested = bool(fixes) and details.get("requested", False)
        return Proposal(finding, fixes, requested)

    def error(
        self, where: Where, problem: str, remedy: str = "", *fixes: Fix, **details: Unpack[Details]
    ) -> Proposal:
        """Report a fault that a user would hit."""
        return self.found(Severity.ERROR, where, problem, remedy, *fixes, **details)

    def warning(
        self, where: Where, problem: str, remedy: str = "", *fixes: Fix, **details: Unpack[Details]
    ) -> Proposal:
        """Report a latent fault, which a user hits only in some conditions."""
        return self.found(Severity.WARNING, where, problem, remedy, *fixes, **details)

    def note(
        self, where: Where, problem: str, remedy: str = "", *fixes: Fix, **details: Unpack[Details]
    ) -> Proposal:
        """Report something that is worth knowing and is no fault."""
        return self.found(Severity.NOTE, where, problem, remedy, *fixes, **details)

    def unverified(
        self, where: Where, problem: str, remedy: str = "", *, subject: str = ""
    ) -> Proposal:
        """Report, as a note, something that could not be checked."""
        note = self.note(where, problem, remedy, subject=subject)
        return Proposal(replace(note.finding, unverified=True))

    def refusal(self, where: Where, problem: str, remedy: str = "") -> Proposal:
        """Report that the work cannot be done or proved, as an error that no setting silences."""
        return self.error(where, problem, remedy)._replace(refusal=True)


def error_if(a_user_would_hit_it: bool) -> Severity:
    """Return the error severity if the condition holds, and otherwise the warning severity."""
    return Severity.ERROR if a_user_would_hit_it else Severity.WARNING
