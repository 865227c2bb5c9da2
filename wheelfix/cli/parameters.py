"""Give a command the options of its groups, from the one table of options."""

import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any

import typer

from wheelfix.settings.options import SPECS, Group, Spec

Command = Callable[..., None]


def with_options(*groups: Group, names: Collection[str] = ()) -> Callable[[Command], Command]:
    """The command takes `**options`, in which one that was not given is None."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        added = [_parameter(s) for s in SPECS.values() if s.group in groups or s.name in names]
        command.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
        return command

    return decorate


def _parameter(spec: Spec) -> inspect.Parameter:
    kind: Any = list[str] if spec.repeats else str if spec.metavar else bool
    option = typer.Option(
        *spec.flags,
        help=spec.help + " Repeatable." * spec.repeats,
        metavar=spec.metavar or None,
        rich_help_panel=spec.group,
        show_default=False,
    )
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        spec.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
