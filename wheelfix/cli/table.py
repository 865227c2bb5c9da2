"""The table of commands, with their arguments and help. The parser and the help both read it."""

from collections.abc import Iterator
from typing import NamedTuple

from wheelfix.settings.options import SPECS, Group, Spec


class Positional(NamedTuple):
    """A positional argument of a command. `nargs` is as in argparse."""

    name: str
    metavar: str
    nargs: str | int | None
    help: str

    @property
    def repeats(self) -> bool:
        """Whether the argument can take more than one value."""
        return self.nargs in ("+", "*", 2)

    @property
    def usage(self) -> str:
        """The argument as a usage line shows it, such as INPUT... or [NAME]."""
        if self.nargs == "?":
            return f"[{self.metavar}]"
        if self.nargs == "*":
            return f"[{self.metavar}...]"
        return f"{self.metavar}..." if self.repeats else self.metavar


class Command(NamedTuple):
    """The definition of one command: its help text, its arguments and the options that it takes."""

    summary: str
    examples: tuple[str, ...]  # each follows `wheelfix COMMAND`
    positionals: tuple[Positional, ...] = ()
    groups: tuple[Group, ...] = ()
    options: tuple[str, ...] = ()  # single options from other groups
    common: tuple[str, ...] = ()  # the options that come first in the help
    # Options and groups that the help leaves out. They are still accepted, so that the same flags
    # can be passed to every command.
    hidden: tuple[Group | str, ...] = ()
    not_from_pyproject: tuple[str, ...] = ()  # options that [tool.wheelfix] sets for other commands

    def specs(self) -> Iterator[Spec]:
        """Yield the definition of each option that the command accepts, such as --jobs."""
        for spec in SPECS.values():
            if spec.group in self.groups or spec.name in self.options:
                yield spec

    def shows_in_help(self, spec: Spec) -> bool:
        """Return whether the command's help lists this option."""
        return spec.name in self.common or {spec.group, spec.name}.isdisjoint(self.hidden)


_PACKAGE = "A .whl, .conda or .tar.bz2 file, a folder of those, a directory, or one binary."
_INPUTS = (Positional("inputs", "INPUT", "+", _PACKAGE),)
_LOOKING = (Group.INPUT, Group.POLICY, Group.MACOS, Group.WINDOWS, Group.REPORT)
_FOR_WRITING = ("only_plat", "update_tags", "only_from", "check_archs", Group.WINDOWS)

COMMANDS = {
    "repair": Command(
        "Fix what would stop each package from loading, verify it, and write it.",
        (
            "dist/*.whl",
            "dist/*.whl --lib-path build/lib --plat manylinux_2_28_x86_64",
            "--in-place /opt/tool",
        ),
        _INPUTS,
        (*_LOOKING, Group.OUTPUT, Group.TEST),
        ("local_version", "label_pure_wheels", "add_requirement", "pin_linked"),
        common=(
            "wheel_dir",
            "lib_path",
            "plat",
            "exclude",
            "test",
            "dry_run",
            "in_place",
            "verbose",
        ),
        # A local version in [tool.wheelfix] is meant for unmanylinuxize, since an index refuses
        # such a wheel, and so is a requirement that the project's own dependencies lack. CEP 22
        # forbids making the override of a frozen environment a default.
        not_from_pyproject=("local_version", "add_requirement", "override_frozen"),
    ),
    "check": Command(
        "Find what would stop each package from loading on a clean machine.",
        ("wheelhouse/*.whl --strict", 'demo-1.0-0.conda --prefix "$CONDA_PREFIX"'),
        _INPUTS,
        (*_LOOKING, Group.TEST),
        ("interpreter", "deps", "find_links"),
        common=("strict", "ignore", "exclude", "deps", "test", "json", "verbose"),
        hidden=_FOR_WRITING,
        not_from_pyproject=("deps",),  # there it is meant for unmanylinuxize
    ),
    "show": Command(
        "Describe the binaries, what they need, and the best tag.",
        ("dist/*.whl", "dist/*.whl --lib-path build/lib -v"),
        _INPUTS,
        _LOOKING,
        common=("lib_path", "verbose", "json"),
        hidden=(*_FOR_WRITING, "quiet"),
    ),
    "why": Command(
        "Tell who needs a library, and each place where the loader looks for it.",
        ("libgomp dist/*.whl", "'libcu*' dist/*.whl --lib-path build/lib"),
        (
            Positional("library", "LIBRARY", None, "A name or a glob."),
            Positional("inputs", "INPUT", 1, _PACKAGE),
        ),
        _LOOKING,
        common=("lib_path", "policy", "plat", "executable_path", "json"),
        hidden=(Group.POLICY, Group.MACOS, Group.WINDOWS, "only_from", "quiet", "verbose"),
    ),
    "unmanylinuxize": Command(
        "Turn portable wheels into verified wheels for this site.",
        (
            "numpy==2.4.6 -w /site/wheelhouse",
            "-r requirements.txt --deps --python 3.12 --python 3.13",
            "h5py --use-system 'libhdf5*' --dry-run",
        ),
        (Positional("inputs", "WHEEL_OR_REQUIREMENT", "*", "A requirement is fetched with pip."),),
        (*_LOOKING, Group.OUTPUT, Group.TEST, Group.SITE),
        common=(
            *("wheel_dir", "requirement", "deps", "python", "use_system", "lib_path"),
            *("test", "dry_run", "verbose"),
        ),
        hidden=(
            *(Group.MACOS, *_FOR_WRITING, "plat", "prefix", "package", "ship"),
            *("allow_pure_python_wheel", "lib_sdir", "licences", "link_duplicates"),
            *("override_frozen", "break_system_packages"),
        ),
        not_from_pyproject=("override_frozen",),
    ),
    "merge": Command(
        "Join an x86_64 and an arm64 macOS wheel into one universal2 wheel.",
        ("intel/*.whl arm/*.whl -w wheelhouse",),
        (Positional("inputs", "WHEEL", 2, "One for each CPU, in either order."),),
        _LOOKING,
        ("wheel_dir", "dry_run", "zip_compression_level"),
        common=(
            *("wheel_dir", "dry_run", "require_target_macos_version"),
            *("exclude", "with_wheels", "policy", "ignore", "strict"),
        ),
        hidden=(Group.INPUT, Group.POLICY, Group.MACOS, Group.WINDOWS),
    ),
    "doctor": Command(
        "Test the patchelf that a repair would use.",
        ("", "--patchelf /usr/bin/patchelf"),
        options=("patchelf", "patcher", "tool_timeout", "policy", "json", "quiet", "verbose"),
        common=("patchelf", "patcher", "tool_timeout", "policy", "json", "quiet"),
        hidden=("verbose",),
    ),
    "rules": Command(
        "List the rules, or explain one.",
        ("", "symbol-version"),
        (Positional("name", "NAME", "?", "The rule to explain."),),
    ),
}
