"""Read how Python source helps Windows find DLLs, and where it asks for the import hook to go."""

import posixpath
import re

from wheelfix.archives.wheel.python_text import LINE_END, LINE_START, find_in_code
from wheelfix.model.sources import DllSetup
from wheelfix.names import is_in_tests

_MARKER = rb"%b \#\ *(?:delvewheel|wheelfix)\ *:\ *patch\ * %b" % (LINE_START, LINE_END)
_MAY_BE_A_MARKER = rb"wheel(?:fix)? *: *patch"
_DELVEWHEEL_PATCH = rb"""(?sx) \#\ start\ delvewheel\ patch .{0,600}?
    dirname\(__file__\),\ (?P<up>(?:os\.pardir,\ )*) ['"](?P<folder>[^'"]+)['"]
    .{0,3000}? \#\ end\ delvewheel\ patch"""
_COMMENT_OR_DOCSTRING = rb"(?ms)^[ \t]*(?:#[^\r\n]*|r?(\"{3}|'{3}).*?(?:\1|\Z))"
_WORD = r"[\w.+-]+"
_ADDS_FOLDERS = rb"add_dll_directory|(?:Add|Set)DllDirectory"
_OPENS = rb"(?:CDLL|WinDLL|LoadLibrary(?:Ex)?[AW]?|dlopen)\s*\(\s*[^\s'\")]"
_SETS_PATH = rb"""\[['"]PATH['"]\]\s*\+?=(?!=)|putenv\(['"]PATH['"]|\bPATH="""
_WORDS_BESIDE_DLL = (b"dll_directory", b"delvewheel", b"CDLL", b"WinDLL", b"LoadLibrary", b"dlopen")


def find_marker(source: bytes) -> int | None:
    """Return the offset of the first `# wheelfix: patch` or `# delvewheel: patch` line, if any.

    A package's author writes that comment to say where the import hook is to be inserted.
    """
    if not re.search(_MAY_BE_A_MARKER, source):
        return None
    return next((marker.start() for marker in find_in_code(_MARKER, source)), None)


def _has_dll_keywords(source: bytes) -> bool:
    """Does the source have a word such as add_dll_directory, CDLL or "PATH"?

    This quick test spares nearly every file the slower search for DLL setup code.
    """
    if b"dll" in source and any(word in source for word in _WORDS_BESIDE_DLL):
        return True
    if b"DllDirectory" in source:
        return True
    return b"PATH" in source and any(b"PATH" + end in source for end in (b"'", b'"', b"="))


def read_dll_setup(source: bytes, path: str, may_name_a_tool: bool) -> DllSetup:
    """Return what a Python file does to find DLLs: adding folders, preloading or setting PATH.

    `path` is where the file is installed, and wheelfix's own import hook must have been cut from
    `source`. If `may_name_a_tool` is true, the result also says whether the file has a marker
    comment (see `find_marker`). Pass False if the source lacks the word "wheel", which every marker
    has. A file in a test folder is searched only for the marker.
    """
    has_marker = may_name_a_tool and find_marker(source) is not None
    if is_in_tests(path) or not _has_dll_keywords(source):
        return DllSetup(has_hook_marker=has_marker)
    folders = []
    for patch in re.finditer(_DELVEWHEEL_PATCH, source):
        relative = "../" * patch["up"].count(b",") + patch["folder"].decode(errors="replace")
        folders.append(posixpath.normpath(posixpath.join(posixpath.dirname(path), relative)))
    own = re.sub(_COMMENT_OR_DOCSTRING, b"", re.sub(_DELVEWHEEL_PATCH, b"", source))
    found = DllSetup(
        folders=tuple(folders),
        adds_folders=bool(re.search(_ADDS_FOLDERS, own)),
        loads_first=b".dll" in own and bool(re.search(_OPENS, own)),
        sets_path=bool(re.search(_SETS_PATH, own)),
        has_hook_marker=has_marker,
    )
    if not (found.adds_folders or found.loads_first or found.sets_path):
        return found
    return found._replace(words=frozenset(re.findall(_WORD, own.decode(errors="replace").lower())))
