"""Find the rules and their checks: a file in a `rules` package is all that it takes."""

import os
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module

from wheelfix.errors import UsageError
from wheelfix.judging.rule import Check, Rule
from wheelfix.names import suggest
from wheelfix.systems import SYSTEMS

_COMMON = "wheelfix.rules"


def _definitions(package: str) -> Iterator[object]:
    # pkgutil would take a folder that it failed to list for an empty one, and no rule would run.
    for folder in import_module(package).__path__:
        for name in sorted(filter(None, map(_module_name, os.listdir(folder)))):
            yield from vars(import_module(f"{package}.{name}")).values()


def _module_name(file: str) -> str:
    name, suffix = os.path.splitext(file)
    return name if suffix == ".py" and name.isidentifier() and name != "__init__" else ""


@cache
def all_rules() -> Mapping[str, Rule]:
    """Those of every system, by name."""
    rules: set[Rule] = set()
    for package in (_COMMON, *(entry.rules for entry in SYSTEMS.values())):
        rules.update(rule for rule in _definitions(package) if isinstance(rule, Rule))
    return {rule.name: rule for rule in sorted(rules, key=_place)}


@cache
def checks_for(system: str | None) -> tuple[Check, ...]:
    """The common checks and one system's, so that no check has to ask which system it has."""
    checks = []
    for package in (_COMMON, SYSTEMS[system].rules) if system else (_COMMON,):
        checks += [check for check in _definitions(package) if isinstance(check, Check)]
    return tuple(sorted(checks, key=lambda check: _place(check.rule)))


def _place(rule: Rule) -> tuple[int, str]:
    return rule.rank, rule.name


def require_rule(name: str, where: str = "") -> None:
    if name not in all_rules():
        remedy = suggest(name, all_rules()) or "Run `wheelfix rules`."
        raise UsageError(f"{where}there is no rule named {name}", remedy)
