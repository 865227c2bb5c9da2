"""Import the rules and their checks. A file in a `rules` folder needs no other registration."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module

from wheelfix.rules.shared.rule import Check, Rule
from wheelfix.settings.rule_names import defining_modules, rule_modules


def rule_named(name: str) -> Rule:
    """Return the rule of this name, importing only the module that defines it."""
    rule: Rule = import_module(defining_modules()[name]).RULE
    return rule


@cache
def all_rules() -> Mapping[str, Rule]:
    """Return the rules of every system by name, sorted by rank and then by name."""
    return {rule.name: rule for rule in sorted(map(rule_named, defining_modules()), key=_place)}


@cache
def checks_for(system: str | None) -> tuple[Check, ...]:
    """Return the checks that apply to all systems, plus those of `system` if it is given."""
    modules = list(rule_modules(None).values())
    if system:
        modules += rule_modules(system).values()
    definitions = (value for module in modules for value in vars(import_module(module)).values())
    checks = (check for check in definitions if isinstance(check, Check))
    return tuple(sorted(checks, key=lambda check: _place(check.rule)))


def _place(rule: Rule) -> tuple[int, str]:
    return rule.rank, rule.name
