"""The files that make PyInstaller collect a wheel's plugins and data.

PyInstaller finds them through an entry point. Its hook is for a module of our own, since only one
hook may serve a module, and the package may have its own.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from wheelfix.model.package import Contents, Member
from wheelfix.model.plan import GeneratedFile
from wheelfix.names import module_spelling
from wheelfix.resolving.context import Context

_GROUP, _NAME, _OWN_NAME = "pyinstaller40", "hook-dirs", "own-hook-dirs"
_MODULE = '''\
"""wheelfix wrote this, so that PyInstaller collects the files that are shipped with the wheel."""

import os


def hook_dirs():
    from importlib.metadata import distribution

    folders = [os.path.dirname(os.path.abspath(__file__))]
    for entry in distribution({project!a}).entry_points:
        if (entry.group, entry.name) == ({group!a}, {own_name!a}):
            folders += entry.load()()
    return folders
'''
_LOWEST_PRIORITY = "# $PyInstaller-Hook-Priority: -10000\n"
_HOOK = """\
import glob
import os

top = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
datas = [(glob.escape(os.path.join(top, {folder!a})), {folder!a})]
"""


def collector(contents: Contents) -> str:
    """The module whose import tells PyInstaller that the wheel is in use."""
    return f"_{module_spelling(contents.project)}_pyinstaller.collect"


def pyinstaller_files(
    context: Context, start_up_module: str, modules: Sequence[str]
) -> Iterator[GeneratedFile]:
    """`modules` are served by the start-up module, whose .pth file a frozen program lacks."""
    contents = context.contents
    name = collector(contents)
    package, _, stem = name.partition(".")
    folder = context.copies_directory(True).removeprefix(f"{contents.site_packages}/")
    texts = {
        f"{stem}.py": _MODULE.format(project=contents.project, group=_GROUP, own_name=_OWN_NAME),
        f"hook-{name}.py": _HOOK.format(folder=folder),
    }
    if modules:
        # PyInstaller runs no hook for what a run-time hook imports. Any other hook outranks these.
        for module in modules:
            texts[f"hook-{module}.py"] = _LOWEST_PRIORITY + f"hiddenimports = [{name!a}]\n"
        texts["rthooks.dat"] = ascii({module: [f"{package}.py"] for module in modules}) + "\n"
        texts[f"rthooks/{package}.py"] = f"import {start_up_module}\n"
    for number, (file_name, text) in enumerate(texts.items()):
        purpose = "" if number else f"has PyInstaller collect {folder}"
        member = _member(contents, f"{package}/{file_name}")
        yield GeneratedFile(member, partial(_constant, text), purpose)
    entry_points = _member(contents, f"{contents.info_directory}/entry_points.txt")
    yield GeneratedFile(entry_points, partial(_with_entry_point, f"{name}:hook_dirs"), amends=True)


def _member(contents: Contents, name: str) -> Member:
    path = f"{contents.site_packages}/{name}"
    return contents.members.get(path) or Member(name, path)


def _constant(text: str, _: bytes) -> bytes:
    return text.encode()


def _with_entry_point(function: str, old: bytes) -> bytes:
    """A name may stand once in a group. The project's own gets another, and ours calls it."""
    line = f"{_NAME} = {function}\n".encode()
    if function.encode() in old:
        return old
    group = re.search(rb"(?ms)^\[%b\][ \t\r]*$\n?(.*?)(?=^\[|\Z)" % _GROUP.encode(), old)
    if not group:
        return (old + b"\n" if old else b"") + f"[{_GROUP}]\n".encode() + line
    header = old[: group.start(1)].removesuffix(b"\n") + b"\n"
    entries = re.sub(rb"(?m)^[ \t]*%b(?=\s*=)" % _NAME.encode(), _OWN_NAME.encode(), group[1])
    return header + line + entries + old[group.end(1) :]
