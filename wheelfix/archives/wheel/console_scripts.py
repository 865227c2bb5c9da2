"""Read the commands that a wheel installs: its console scripts, and those in .data/scripts."""

import posixpath
import re
from typing import NamedTuple

from wheelfix.archives.wheel.python_source import source_of
from wheelfix.model.binary import Image, Role
from wheelfix.model.package import Contents
from wheelfix.model.sources import FailureEffect
from wheelfix.names import with_parents

_SECTION = r"(?ms)^\[(?:console|gui)_scripts\]\s*$(.*?)(?=^\[|\Z)"
_SCRIPT = r"(?m)^[ \t]*([^\s=#;]+)[ \t]*=[ \t]*([\w.]+)"


class Script(NamedTuple):
    """A command, and the module that has the function which it calls."""

    name: str
    module: str


def console_scripts(contents: Contents) -> list[Script]:
    """Return the wheel's console and GUI scripts."""
    path = f"{contents.site_packages}/{contents.info_directory}/entry_points.txt"
    if path not in contents.members:
        return []
    text = source_of(contents, contents.members[path]).decode("utf-8-sig", errors="replace")
    lines = (
        line for section in re.findall(_SECTION, text) for line in re.findall(_SCRIPT, section)
    )
    return [Script(name, module) for name, module in lines]


def builds_of_commands(contents: Contents) -> list[Image]:
    """Return the wheel's programs that a console script is named after."""
    names = {script.name for script in console_scripts(contents)}
    return [
        image
        for path, member in contents.members.items()
        if member.binary and posixpath.basename(path).removesuffix(".exe") in names
        for image in member.binary.images
        if image.role is Role.EXECUTABLE
    ]


def imported_by_scripts(contents: Contents) -> set[str]:
    """Return the modules that the Python scripts in .data/scripts cannot run without."""
    from wheelfix.archives.wheel.python_imports import read_uses

    files = (m for m in contents.members.values() if contents.script_name(m) and not m.binary)
    uses = (use for member in files for use in read_uses(source_of(contents, member), "") or ())
    needed = (u for u in uses if u.is_import and u.failure_effect is not FailureEffect.GUARDED)
    return {module for use in needed for module in with_parents(use.name)}
