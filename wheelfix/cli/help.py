"""Help and shell completion, drawn by Typer. A run that does real work never imports this."""

import inspect
import io
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from typing import Any

import typer
from typer.core import TyperCommand

from wheelfix.cli.streams import emit
from wheelfix.cli.table import COMMANDS, Command, Positional
from wheelfix.judging.catalogue import all_rules
from wheelfix.settings.options import Spec
from wheelfix.settings.policy import BUILT_IN

_NOT_WRAPPED = "\b"
_ABOUT = """Find and repair what stops native code in a package from loading.

Start with `wheelfix repair dist/*.whl`. Each command has a --help of its own."""


class _SectionedCommand(TyperCommand):
    """A Typer command whose plain-text help lists its options under headings.

    Typer's plain layout has no sections, and its boxed one cuts long flags off at 80 columns.
    """

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(each.usage for each in COMMANDS[str(self.name)].positionals)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        operands = [(each.metavar, each.help) for each in COMMANDS[str(self.name)].positionals]
        sections = {"Arguments": operands} if operands else {}
        for parameter in self.get_params(ctx):
            heading = getattr(parameter, "rich_help_panel", None)
            if heading and (row := parameter.get_help_record(ctx)):
                sections.setdefault(heading, []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def run_typer(words: list[str]) -> int:
    """Have Typer print the help or completions that `words` ask for. Return the exit status."""
    status, text = 0, io.StringIO()
    try:
        with redirect_stdout(text):
            build_app()(words, prog_name="wheelfix")
    except SystemExit as done:
        status = int(done.code or 0)
    emit(text.getvalue(), sys.stdout)
    return status


def build_app() -> typer.Typer:
    """Build a Typer app that describes every command and option, but runs none of them."""
    app = typer.Typer(
        help=_ABOUT,
        context_settings={"help_option_names": ["-h", "--help"]},
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    version = typer.Option(False, "--version", "-V", help="Print the version and exit.")
    app.callback()(_function_with([_parameter("version", bool, version)]))
    for name, command in COMMANDS.items():
        examples = (f"  wheelfix {name} {words}".rstrip() for words in command.examples)
        text = "\n".join([command.summary, "", _NOT_WRAPPED, "Examples:", *examples])
        define = app.command(name, cls=_SectionedCommand, help=text, short_help=command.summary)
        define(_function_with(_parameters(command)))
    return app


def _function_with(parameters: Iterable[inspect.Parameter]) -> Callable[..., None]:
    """Return a function that does nothing and has these parameters, for Typer to inspect."""

    def described(**_: object) -> None:
        pass

    signature = inspect.Signature(list(parameters))
    vars(described)["__signature__"] = signature
    described.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
    return described


def _parameter(name: str, kind: object, details: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=details, annotation=kind)


def _parameters(command: Command) -> list[inspect.Parameter]:
    specs = {spec.name: spec for spec in command.specs()}
    in_order = [specs[name] for name in dict.fromkeys((*command.common, *specs))]
    return [*map(_operand, command.positionals), *(_option(command, spec) for spec in in_order)]


def _operand(positional: Positional) -> inspect.Parameter:
    details = typer.Argument(
        None if positional.nargs in ("?", "*") else ...,
        metavar=positional.metavar,
        autocompletion=_completer(positional.name, ()),
    )
    return _parameter(positional.name, list[str] if positional.repeats else str, details)


def _option(command: Command, spec: Spec) -> inspect.Parameter:
    flags = list(spec.flags)
    if spec.default is True:
        flags = [f"{flag}/{no}" for flag, no in zip(flags, spec.negations, strict=True)]
    details = typer.Option(
        None,
        *flags,
        metavar=spec.metavar or None,
        help=f"{spec.help} Repeatable." if spec.repeats else spec.help,
        rich_help_panel=_heading(command, spec),
        hidden=not command.shows_in_help(spec),
        show_default=False,
        autocompletion=_completer(spec.name, spec.choices) if spec.metavar else None,
    )
    kind = list[str] if spec.repeats else str
    return _parameter(spec.name, kind if spec.metavar else bool, details)


def _heading(command: Command, spec: Spec) -> str:
    if spec.name in command.common:
        return "Common options"
    return spec.group.value if spec.group in command.groups else "Other options"


def _completer(name: str, choices: Iterable[str]) -> Callable[[str], list[str]]:
    """Return the function that completes an argument's value in the shell.

    It offers rule names for `rules NAME` and --ignore, built-in policies for --policy, and
    otherwise `choices`. Where it offers nothing, the shell completes file names.
    """
    rules = list(all_rules())
    words = {"name": rules, "ignore": rules, "policy": BUILT_IN}.get(name, choices)

    def complete(incomplete: str) -> list[str]:
        return [word for word in words if word.startswith(incomplete)]

    return complete
