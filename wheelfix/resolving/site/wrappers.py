"""Find the scripts of a wheel that set the loader's search path, and then start a program."""

import os
import re
from collections.abc import Collection

from wheelfix.archives.wheel.python_source import source_of
from wheelfix.model.graph import SharedObject
from wheelfix.model.package import Member
from wheelfix.resolving.context.context import Context

_LARGEST_SCRIPT = 1 << 18


def wrapper_of(context: Context, binaries: Collection[SharedObject]) -> dict[SharedObject, str]:
    """Map each program to a Python file or script that names it and the loader's variable.

    The variable's value is not worked out, so the wrapper may or may not lead to the libraries.
    In a wheel with no extension module, the libraries are taken to be loaded by such a program too.
    """
    contents, variable = context.contents, context.loader.path_variable.encode()
    programs = [binary for binary in binaries if binary.is_program]
    wrappers: dict[SharedObject, str] = {}
    for member in filter(_may_be_a_script, contents.members.values() if programs else ()):
        source = source_of(contents, member)
        if variable not in source or not re.search(rb"\b%b\b" % variable, source):
            continue
        words = set(re.findall(rb"[\w.+-]+", source))
        for program in programs:
            if not words.isdisjoint(map(os.fsencode, _spellings(program))):
                wrappers.setdefault(program, member.name)
    if wrappers and not any(binary.is_module for binary in binaries):
        libraries = (binary for binary in binaries if binary.is_library)
        wrappers |= dict.fromkeys(libraries, min(wrappers.values()))
    return wrappers


def _may_be_a_script(member: Member) -> bool:
    has_a_script_name = member.path.endswith((".py", ".sh", ".bat", ".cmd"))
    is_runnable = has_a_script_name or bool(member.mode & 0o100)
    return is_runnable and not member.binary and member.size <= _LARGEST_SCRIPT


def _spellings(program: SharedObject) -> tuple[str, str]:
    return program.file_name, program.file_name.removesuffix(".exe")
