"""The commands and their arguments."""

import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from wheelfix.cli.parameters import with_options
from wheelfix.cli.session import emit, gather_values, lines_for, run_command
from wheelfix.editors.doctor import examine_patchelf
from wheelfix.model.catalogue import require_rule
from wheelfix.report import describe
from wheelfix.settings.options import Group
from wheelfix.settings.policy import Settings
from wheelfix.staging import staging_directory
from wheelfix.version import __version__

_PACKAGE = "A .whl, .conda or .tar.bz2 file, a directory, or one binary."
Inputs = Annotated[list[str], typer.Argument(metavar="INPUT...", help=_PACKAGE, show_default=False)]
_LOOKING = (Group.INPUT, Group.POLICY, Group.MACOS, Group.REPORT)


def _run(command: str, inputs: list[str], options: dict[str, object], library: str = "") -> None:
    if "" in inputs:  # an unset shell variable, which Path would take for the working directory
        raise typer.BadParameter("an input is empty")
    raise typer.Exit(run_command(command, [*map(Path, inputs)], options, library))


@with_options(*_LOOKING, Group.OUTPUT)
def repair(inputs: Inputs, **options: object) -> None:
    """Fix what would stop each package from loading, verify the result, and write it."""
    _run("repair", inputs, options)


@with_options(*_LOOKING, names=["interpreter"])
def check(inputs: Inputs, **options: object) -> None:
    """Find what would stop each package from loading on a clean machine. Writes nothing."""
    _run("check", inputs, options)


@with_options(*_LOOKING)
def show(inputs: Inputs, **options: object) -> None:
    """Describe the binaries, what they need, and the best tag. Exits 0 whatever it finds."""
    _run("show", inputs, options)


@with_options(*_LOOKING)
def why(
    library: Annotated[str, typer.Argument(metavar="LIBRARY", help="A name or a glob.")],
    source: Annotated[str, typer.Argument(metavar="INPUT", help=_PACKAGE)],
    **options: object,
) -> None:
    """Tell who needs a library, and each place where the loader looks for it."""
    _run("why", [source], options, library)


@with_options(*_LOOKING, Group.OUTPUT, Group.SITE)
def unmanylinuxize(
    inputs: Annotated[list[str], typer.Argument(metavar="WHEEL_OR_REQUIREMENT...")],
    **options: object,
) -> None:
    """Turn portable wheels into verified wheels for this site."""
    _run("unmanylinuxize", inputs, options)


@with_options(*_LOOKING, names=["wheel_dir", "dry_run", "zip_compression_level"])
def merge(
    first: Annotated[str, typer.Argument(metavar="A.whl")],
    second: Annotated[str, typer.Argument(metavar="B.whl")],
    **options: object,
) -> None:
    """Join an x86_64 and an arm64 macOS wheel into one universal2 wheel."""
    _run("merge", [first, second], options)


@with_options(names=["patchelf", "patcher", "policy", "json", "quiet", "verbose"])
def doctor(**options: object) -> None:
    """Test the patchelf that a repair would use."""
    chosen = Settings(gather_values(options)).options()
    with staging_directory(Path(tempfile.gettempdir())) as scratch:
        patchelf = examine_patchelf(chosen, scratch)
    describe.write_doctor(out := lines_for(sys.stdout), patchelf)
    document = json.dumps({"schema": 1, "patchelf": asdict(patchelf)}, indent=1)
    emit(f"{document}\n" if chosen.json else "" if chosen.quiet else out, sys.stdout)


def rules(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the rules, or explain one."""
    if name:
        require_rule(name)
    describe.write_rules(out := lines_for(sys.stdout), name)
    emit(out, sys.stdout)


def _print_version(asked: bool) -> None:
    if asked:
        emit(f"wheelfix {__version__}\n", sys.stdout)
        raise typer.Exit


def _top(
    version: Annotated[
        bool,
        typer.Option(
            "--version", "-V", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Find, repair and prove away what stops native code in a package from loading."""


COMMANDS = {c.__name__: c for c in (repair, check, show, why, unmanylinuxize, merge, doctor, rules)}


def build_app(only: str | None = None) -> typer.Typer:
    """Typer inspects every command that it is given, so a run is given just its own."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_top)
    for name, command in COMMANDS.items():
        if only not in COMMANDS or name == only:
            app.command(name)(command)
    return app
