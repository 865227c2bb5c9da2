"""Look at a package with no binaries as this machine would."""

from dataclasses import replace

from wheelfix.resolving.context import Context
from wheelfix.systems.choice import assumed_system


def with_a_target(context: Context) -> Context | None:
    """None where the package, or this machine, is of a system that wheelfix does not know."""
    if context.target:
        return context
    target = None if context.is_for_unknown_system else assumed_system(context.contents, None)
    return replace(context, target=target) if target else None
