"""Generate the files that make PyInstaller collect a wheel's plugins and data.

PyInstaller finds them through an entry point. Its hook is for a module of our own, since only one
hook may serve a module, and the package may have its own.
"""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from wheelfix.model.package import Contents, Member
from wheelfix.model.plan import GeneratedFile
from wheelfix.model.sources import Setting
from wheelfix.names import listing, module_spelling
from wheelfix.planning.entry_points import DISPLACED, EntryPoint

_GROUP, _NAME = "pyinstaller40", "hook-dirs"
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
datas = [(glob.escape(os.path.join(top, folder)), folder) for folder in {folders!a}]
"""


def collector(contents: Contents) -> str:
    """Return the name of the generated module, _PROJECT_pyinstaller.collect.

    When PyInstaller sees it imported, its hook bundles the wheel's shipped plugins and data.
    """
    return f"_{module_spelling(contents.project)}_pyinstaller.collect"


def pyinstaller_entry_point(contents: Contents) -> EntryPoint:
    """Return the entry_points.txt entry by which PyInstaller finds the hook files made for it."""
    return EntryPoint(_GROUP, _NAME, f"{collector(contents)}:hook_dirs")


def pyinstaller_files(
    contents: Contents, settings: Iterable[Setting], start_up_module: str, modules: Sequence[str]
) -> Iterator[GeneratedFile]:
    """Yield the module and hook files that make PyInstaller bundle the shipped plugins and data.

    `modules` are the top-level modules that rely on a .pth file to import `start_up_module`. A
    frozen program runs no .pth file, so they get a run-time hook that imports it.
    """
    name = collector(contents)
    package, _, stem = name.partition(".")
    # Collect each folder's parent, which also holds the libraries that the import hook loads.
    parents = {posixpath.dirname(setting.folder) for setting in settings}
    folders = sorted(parent.removeprefix(f"{contents.site_packages}/") for parent in parents)
    texts = {
        f"{stem}.py": _MODULE.format(
            project=contents.project, group=_GROUP, own_name=DISPLACED + _NAME
        ),
        f"hook-{name}.py": _HOOK.format(folders=folders),
    }
    if modules:
        # PyInstaller runs no hook for what a run-time hook imports, so each module gets a hook that
        # names the collector. Its low priority lets any other hook for that module win.
        for module in modules:
            texts[f"hook-{module}.py"] = _LOWEST_PRIORITY + f"hiddenimports = [{name!a}]\n"
        texts["rthooks.dat"] = ascii({module: [f"{package}.py"] for module in modules}) + "\n"
        texts[f"rthooks/{package}.py"] = f"import {start_up_module}\n"
    for number, (file_name, text) in enumerate(texts.items()):
        purpose = "" if number else f"has PyInstaller collect {listing(folders)}"
        member = Member(f"{package}/{file_name}", f"{contents.site_packages}/{package}/{file_name}")
        yield GeneratedFile(member, partial(_constant, text), purpose)


def _constant(text: str, _: bytes) -> bytes:
    return text.encode()
