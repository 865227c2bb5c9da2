"""Short ways for a rule to say what it found."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from wheelfix.model.fixes import Diagnosis, Fix
from wheelfix.model.graph import Module
from wheelfix.model.report import Finding, Severity

Item = TypeVar("Item")
Key = TypeVar("Key")


def found(
    severity: Severity,
    rule: str,
    where: Module | str | None,
    problem: str,
    remedy: str = "",
    *fixes: Fix,
    subject: str = "",
    unverified: bool = False,
    requested: object = False,
) -> Diagnosis:
    file = where.label if isinstance(where, Module) else where
    finding = Finding(rule, severity, file, problem, remedy, subject, unverified=unverified)
    return Diagnosis(finding, fixes, bool(requested and fixes))


error = partial(found, Severity.ERROR)
warning = partial(found, Severity.WARNING)
note = partial(found, Severity.NOTE)
unverified = partial(found, Severity.NOTE, unverified=True)


def error_if(condition: object) -> Callable[..., Diagnosis]:
    """An error where a user would hit the fault, and otherwise a warning."""
    return error if condition else warning


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
