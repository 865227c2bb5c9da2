"""Parse the command line with argparse, since Typer would double the time of a small repair."""

import argparse
import re
import sys
from typing import Any, NoReturn

from wheelfix.cli.streams import emit, emit_error
from wheelfix.cli.table import COMMANDS
from wheelfix.names import suggest
from wheelfix.report.text import printable
from wheelfix.settings.options import Spec
from wheelfix.version import __version__

# A prefix that marks each word after `--` as an operand, since parse_intermixed_args forgets the
# `--`. No real argument can contain a NUL.
_OPERAND = "\0"


class HelpWanted(Exception):
    """Raised when the arguments ask for help or completion, which Typer provides."""

    def __init__(self, words: list[str]) -> None:
        self.words = words  # the arguments to hand to Typer


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        usage = f"usage: {self.usage}\n"
        text = printable(message.replace(_OPERAND, ""))  # the message may quote a file's name
        emit(f"{usage}{self.prog}: error: {text}\nSee `{self.prog} --help`.\n", sys.stderr)
        sys.exit(2)


class _ForTyper(argparse.Action):
    """An argparse action that raises HelpWanted with the words in its `const`."""

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise HelpWanted(self.const)


class _Version(argparse.Action):
    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        emit(f"wheelfix {__version__}\n", sys.stdout)
        sys.exit(0)


class _KeepLast(argparse.Action):
    """An argparse action that keeps an option's last value, and warns if that replaces another."""

    def __call__(
        self, parser: Any, given: argparse.Namespace, value: Any, option_string: str | None = None
    ) -> None:
        if (earlier := getattr(given, self.dest)) not in (None, value):
            flag = self.option_strings[0]
            emit_error(f"{flag} takes one value, so {value} replaces {earlier}.", "warning")
        setattr(given, self.dest, value)


def parse(arguments: list[str]) -> tuple[str, dict[str, Any]]:
    """Return the command's name, and its arguments by name. Raises HelpWanted or SystemExit."""
    # -v and -q are also accepted before the command's name, as auditwheel accepts -v there.
    at = next((i for i, word in enumerate(arguments) if not word.startswith("-")), len(arguments))
    early = [word for word in arguments[:at] if re.fullmatch("-[vq]+|--verbose|--quiet", word)]
    command = _command_among([word for word in arguments[: at + 1] if word not in early])
    words = [*early, *arguments[at + 1 :]]
    if "--" in words:
        end = words.index("--")
        words[end:] = [_OPERAND + word for word in words[end + 1 :]]
    parser = command_parser(command)
    given = {name: _unmarked(v) for name, v in vars(parser.parse_intermixed_args(words)).items()}
    if "" in given.get("inputs", ()):  # an unset shell variable, which would mean "."
        parser.error("an input is empty")
    return command, given


def _unmarked(value: Any) -> Any:
    """Return a parsed value without the NUL prefix that `parse` gives each word after `--`."""
    if isinstance(value, list):
        return list(map(_unmarked, value))
    return value.removeprefix(_OPERAND) if isinstance(value, str) else value


def _command_among(words: list[str]) -> str:
    """Parse the words up to the command's name, and return that name."""
    parser = _Parser("wheelfix", "wheelfix COMMAND [options] ...", add_help=False)
    _add_flag(parser, _Version, "-V", "--version")
    _add_flag(parser, _ForTyper, "-h", "--help", const=["--help"])
    for flag in ("--install-completion", "--show-completion"):
        _add_flag(parser, _ForTyper, flag, const=[flag])
    parser.add_argument("command", metavar="COMMAND")
    command: str = parser.parse_args(words).command
    if command not in COMMANDS:
        advice = suggest(command, COMMANDS) or f"Choose from {', '.join(COMMANDS)}."
        parser.error(f"there is no command named {command}. {advice}")
    return command


def command_parser(name: str) -> argparse.ArgumentParser:
    """Build the argparse parser for one command, from the tables of commands and options."""
    command = COMMANDS[name]
    operands = (each.usage for each in command.positionals)
    parser = _Parser(
        prog=f"wheelfix {name}",
        usage=" ".join(["wheelfix", name, "[options]", *operands]),
        add_help=False,
        # An abbreviated flag would stop working once a new option began with the same letters.
        allow_abbrev=False,
    )
    _add_flag(parser, _Version, "--version")
    _add_flag(parser, _ForTyper, "-h", "--help", const=[name, "--help"])
    for positional in command.positionals:
        parser.add_argument(positional.name, metavar=positional.metavar, nargs=positional.nargs)
    for spec in command.specs():
        _add_option(parser, spec)
    return parser


def _add_flag(
    parser: argparse.ArgumentParser, action: type[argparse.Action], *flags: str, **more: Any
) -> None:
    parser.add_argument(*flags, action=action, nargs=0, default=argparse.SUPPRESS, **more)


def _add_option(parser: argparse.ArgumentParser, spec: Spec) -> None:
    if spec.metavar:
        action: str | type[argparse.Action] = "append" if spec.repeats else _KeepLast
        parser.add_argument(*spec.flags, dest=spec.name, action=action, metavar=spec.metavar)
    else:
        parser.add_argument(*spec.flags, dest=spec.name, action="store_const", const=True)
        parser.add_argument(*spec.negations, dest=spec.name, action="store_const", const=False)
