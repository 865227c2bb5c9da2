"""The commands and their arguments. Options come from the one table of them."""

import argparse
import re
from typing import NamedTuple

from wheelfix.settings.options import SPECS, Group, Spec
from wheelfix.version import __version__


class Positional(NamedTuple):
    name: str
    metavar: str
    nargs: str | int | None
    help: str


class Command(NamedTuple):
    summary: str
    positionals: tuple[Positional, ...] = ()
    groups: tuple[Group, ...] = ()
    options: tuple[str, ...] = ()  # single ones from other groups


_PACKAGE = "A .whl, .conda or .tar.bz2 file, a folder of those, a directory, or one binary."
_INPUTS = (Positional("inputs", "INPUT", "+", _PACKAGE),)
_LOOKING = (Group.INPUT, Group.POLICY, Group.MACOS, Group.REPORT)

COMMANDS = {
    "repair": Command(
        "Fix what would stop each package from loading, verify it, and write it.",
        _INPUTS,
        (*_LOOKING, Group.OUTPUT, Group.TEST),
    ),
    "check": Command(
        "Find what would stop each package from loading on a clean machine.",
        _INPUTS,
        (*_LOOKING, Group.TEST),
        ("interpreter",),
    ),
    "show": Command("Describe the binaries, what they need, and the best tag.", _INPUTS, _LOOKING),
    "why": Command(
        "Tell who needs a library, and each place where the loader looks for it.",
        (
            Positional("library", "LIBRARY", None, "A name or a glob."),
            Positional("inputs", "INPUT", 1, _PACKAGE),
        ),
        _LOOKING,
    ),
    "unmanylinuxize": Command(
        "Turn portable wheels into verified wheels for this site.",
        (Positional("inputs", "WHEEL_OR_REQUIREMENT", "+", "A requirement is fetched with pip."),),
        (*_LOOKING, Group.OUTPUT, Group.TEST, Group.SITE),
    ),
    "merge": Command(
        "Join an x86_64 and an arm64 macOS wheel into one universal2 wheel.",
        (Positional("inputs", "WHEEL", 2, "One for each CPU, in either order."),),
        _LOOKING,
        ("wheel_dir", "dry_run", "zip_compression_level"),
    ),
    "doctor": Command(
        "Test the patchelf that a repair would use.",
        options=("patchelf", "patcher", "policy", "json", "quiet", "verbose"),
    ),
    "rules": Command(
        "List the rules, or explain one.",
        (Positional("name", "NAME", "?", "The rule to explain."),),
    ),
}


def parse(arguments: list[str]) -> tuple[str, dict[str, object]]:
    """The command, and each argument that was given."""
    # auditwheel takes -v before the command.
    at = next((i for i, word in enumerate(arguments) if not word.startswith("-")), len(arguments))
    early = [word for word in arguments[:at] if re.fullmatch("-[vq]+|--verbose|--quiet", word)]
    top = _top_parser().parse_args([w for w in arguments[: at + 1] if w not in early])
    parser = _command_parser(top.command)
    given = vars(parser.parse_intermixed_args([*early, *arguments[at + 1 :]]))
    if "" in given.get("inputs", ()):  # an unset shell variable, which would mean "."
        parser.error("an input is empty")
    return top.command, given


def _top_parser() -> argparse.ArgumentParser:
    summaries = "\n".join(
        f"  {name}\n      {command.summary}" for name, command in COMMANDS.items()
    )
    parser = argparse.ArgumentParser(
        prog="wheelfix",
        usage="wheelfix COMMAND [options] ...",
        description="Find and repair what stops native code in a package from loading.",
        epilog=f"commands:\n{summaries}\n\nRun `wheelfix COMMAND --help` for its options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("-V", "--version", action="version", version=f"wheelfix {__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    return parser


def _command_parser(name: str) -> argparse.ArgumentParser:
    command = COMMANDS[name]
    parser = argparse.ArgumentParser(
        prog=f"wheelfix {name}",
        usage=" ".join(["wheelfix", name, "[options]", *map(_usage, command.positionals)]),
        description=command.summary,
        # An abbreviation would stop working on the day that a longer option shared it.
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"wheelfix {__version__}")
    for positional in command.positionals:
        parser.add_argument(
            positional.name,
            metavar=positional.metavar,
            nargs=positional.nargs,
            help=positional.help,
        )
    for group in Group:
        section = parser.add_argument_group(group)
        for spec in SPECS.values():
            is_taken = group in command.groups or spec.name in command.options
            if spec.group is group and is_taken:
                _add_option(section, spec)
    return parser


def _usage(positional: Positional) -> str:
    takes_several = positional.nargs in ("+", 2)
    return f"{positional.metavar}..." if takes_several else positional.metavar


def _add_option(section: argparse._ArgumentGroup, spec: Spec) -> None:
    text = f"{spec.help} Repeatable." if spec.repeats else spec.help
    if spec.metavar:
        action = "append" if spec.repeats else "store"
        section.add_argument(
            *spec.flags, dest=spec.name, action=action, metavar=spec.metavar, help=text
        )
    elif spec.default:
        section.add_argument(
            *spec.flags, dest=spec.name, action=argparse.BooleanOptionalAction, help=text
        )
    else:
        section.add_argument(
            *spec.flags, dest=spec.name, action="store_const", const=True, help=text
        )
        section.add_argument(
            f"--no-{spec.flags[0][2:]}",
            dest=spec.name,
            action="store_const",
            const=False,
            help=argparse.SUPPRESS,
        )
