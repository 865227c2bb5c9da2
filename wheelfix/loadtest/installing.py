"""Install a package into the test environment, as its own installer would."""

import configparser
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from wheelfix.archives.base import Package
from wheelfix.errors import DamagedPackageError
from wheelfix.host.paths import slashed
from wheelfix.loadtest.environment import LoadTestEnv
from wheelfix.model.package import PREFIX, Contents, Member, Revision
from wheelfix.names import normalise_project

_COMMAND = r"([\w.]+)\s*:\s*([\w.]+)\s*(\[.*\])?"
_SCRIPT = """\
#!{python}
import functools, importlib, sys
sys.exit(functools.reduce(getattr, {names!r}, importlib.import_module({module!r}))())
"""


def install(test_env: LoadTestEnv, package: Package, revision: Revision) -> None:
    """Install the package's files in the test environment, with the edits of `revision`.

    If the package has an environment, such as conda's --prefix, the files that it needs from there
    are copied in first.
    """
    contents = test_env.context.contents
    for path, source in _environment_files(test_env):
        # An installer may link to its cache in place of copying a file. The test lacks that cache,
        # so such a symlink, which `tree` resolves to itself, is copied as a file.
        spelt = slashed(source)
        if source.is_symlink() and test_env.context.tree.resolve(spelt) != spelt:
            _clear_path(test_env, path).symlink_to(source.readlink())
        elif source.is_file():
            shutil.copy(source, _clear_path(test_env, path))
    _install_files(test_env, package, contents, {f.member.name: f.location for f in revision.files})
    # Symlinks come last, so that no file is written through one.
    for member in contents.members.values():
        if member.link is not None:
            _clear_path(test_env, test_env.inside(member.path)).symlink_to(member.link)


def install_companion(test_env: LoadTestEnv, companion: Package) -> None:
    """Install in the test environment a wheel or project that the package is used with.

    --with names such packages, for example.
    """
    _install_files(test_env, companion, companion.contents, {})


def _install_files(
    test_env: LoadTestEnv, package: Package, contents: Contents, staged: Mapping[str, Path]
) -> None:
    files = [member for member in contents.members.values() if member.link is None]
    (unpacked := test_env.scratch / "unpacked").mkdir()
    originals = package.originals([m.name for m in files if m.name not in staged], unpacked)
    for member in files:
        _install_file(test_env, member, staged.get(member.name) or originals[member.name])
    shutil.rmtree(unpacked)
    _write_commands(test_env, contents)


def _environment_files(test_env: LoadTestEnv) -> Iterator[tuple[str, Path]]:
    """Yield each file that --test copies from the environment that the package is installed in.

    Each is (its path in the test environment, its path on this machine). The source is conda's
    --prefix, for example. If the package declares its requirements, only the files of the projects
    that it requires, directly or not, are taken.
    """
    context = test_env.context
    if not (environment := context.contents.environment):
        return
    needed = context.installation.indirectly_required_projects
    for name, owner in environment.owners.items():
        if normalise_project(owner) in needed or not context.traits.declares_requirements:
            source = environment.directory / name
            yield test_env.in_place(str(source)), source


def _clear_path(test_env: LoadTestEnv, inside: str) -> Path:
    """Make room for a new file at `inside` in the test environment, and return its path on disk.

    This creates the parent folder and removes whatever is at the path. It raises if a symlink would
    lead out of the test environment.
    """
    path = test_env.on_disk(inside)
    if not path.parent.resolve().is_relative_to(test_env.top.resolve()):
        raise DamagedPackageError(f"{inside} lies behind a symlink that leads out of the test")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    return path


def _install_file(test_env: LoadTestEnv, member: Member, source: Path) -> None:
    contents, path = test_env.context.contents, _clear_path(test_env, test_env.inside(member.path))
    placeholder = contents.build.placeholders.get(member.name)
    if placeholder and placeholder != contents.root:
        path.write_bytes(_relocated(source.read_bytes(), placeholder, test_env.prefix))
    elif _is_script(contents, member) and not member.binary:
        path.write_bytes(with_interpreter(test_env, source.read_bytes()))
    else:
        shutil.copyfile(source, path)
    is_program = member.mode & 0o111 or contents.script_name(member)
    path.chmod(0o755 if is_program else 0o644)


def _is_script(contents: Contents, member: Member) -> bool:
    """Is the file in a wheel's .data/scripts/, or was it installed from there into bin/?

    A project of a --with environment has the second kind, which names that environment's Python.
    """
    is_in_bin = member.name.startswith("bin/") and member.path == f"{PREFIX}/{member.name}"
    return bool(contents.script_name(member) or (contents.site_packages and is_in_bin))


def _relocated(data: bytes, placeholder: str, prefix: str) -> bytes:
    """Replace conda's prefix placeholder in a file. In a binary, each string keeps its length."""
    old, new = os.fsencode(placeholder), os.fsencode(prefix)
    if b"\0" not in data:
        return data.replace(old, new)

    def same_length(string: re.Match[bytes]) -> bytes:
        return string[0].replace(old, new).ljust(len(string[0]), b"\0")[: len(string[0])]

    return re.sub(re.escape(old) + rb"[^\0]*", same_length, data)


def with_interpreter(test_env: LoadTestEnv, script: bytes) -> bytes:
    """Return a script with its Python shebang, if any, changed to the test environment's Python."""
    line = b"#!" + os.fsencode(f"{test_env.venv}/bin/python")
    return re.sub(rb"\A#![^\n]*python[^\n]*", lambda _: line, script)


def _write_commands(test_env: LoadTestEnv, contents: Contents) -> None:
    """Write a launcher script for each of the package's console and GUI entry points."""
    # A conda prefix's own Python is the one that has the package's dependencies.
    python = test_env.interpreter or f"{test_env.venv}/bin/python"
    for name, target in _entry_points(test_env, contents):
        if (found := re.fullmatch(_COMMAND, target)) and "/" not in name and name.strip("."):
            script = _SCRIPT.format(python=python, module=found[1], names=found[2].split("."))
            path = _clear_path(test_env, f"{test_env.venv}/bin/{name}")
            path.write_bytes(os.fsencode(script))
            path.chmod(0o755)


def _entry_points(test_env: LoadTestEnv, contents: Contents) -> Iterator[tuple[str, str]]:
    """Yield the name of each command that the package declares, with its "module:function"."""
    for command in contents.layout.commands:
        name, _, target = command.partition("=")
        yield name.strip(), target.strip()
    listing = f"{contents.site_packages}/{contents.info_directory}/entry_points.txt"
    if listing not in contents.members:
        return
    parser = configparser.ConfigParser(delimiters=["="], interpolation=None, strict=False)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        parser.read(test_env.on_disk(test_env.inside(listing)), encoding="utf-8")
    except (configparser.Error, UnicodeDecodeError):
        raise DamagedPackageError("its entry_points.txt cannot be read") from None
    for section in filter(parser.has_section, ("console_scripts", "gui_scripts")):
        yield from parser.items(section)
