"""Read from Python source how it leads Windows' loader to DLLs, and where it wants a hook."""

import posixpath

from wheelfix.archives.wheel.python_text import LINE_END, LINE_START, find_in_code
from wheelfix.model.sources import DllSetup
from wheelfix.names import is_in_tests
from wheelfix.patterns import lazy_pattern

_MARKER = rb"%b \#\ *(?:delvewheel|wheelfix)\ *:\ *patch\ * %b" % (LINE_START, LINE_END)
_MAY_BE_A_MARKER = lazy_pattern(rb"wheel(?:fix)? *: *patch")
_THEIR_PATCH = lazy_pattern(
    rb"""(?sx) \#\ start\ delvewheel\ patch .{0,600}?
    dirname\(__file__\),\ (?P<up>(?:os\.pardir,\ )*) ['"](?P<folder>[^'"]+)['"]
    .{0,3000}? \#\ end\ delvewheel\ patch"""
)
_PROSE = lazy_pattern(rb"(?ms)^[ \t]*(?:#[^\r\n]*|r?(\"{3}|'{3}).*?(?:\1|\Z))")
_WORD = lazy_pattern(r"[\w.+-]+")
_ADDS_FOLDERS = lazy_pattern(rb"add_dll_directory|(?:Add|Set)DllDirectory")
_OPENS = lazy_pattern(rb"(?:CDLL|WinDLL|LoadLibrary(?:Ex)?[AW]?|dlopen)\s*\(\s*[^\s'\")]")
_SETS_PATH = lazy_pattern(rb"""\[['"]PATH['"]\]\s*\+?=(?!=)|putenv\(['"]PATH['"]|\bPATH=""")
_WORDS_BESIDE_DLL = (b"dll_directory", b"delvewheel", b"CDLL", b"WinDLL", b"LoadLibrary", b"dlopen")


def find_marker(source: bytes) -> int | None:
    """The offset of the first comment that marks the place for a hook."""
    if not _MAY_BE_A_MARKER.search(source):
        return None
    return next((marker.start() for marker in find_in_code(_MARKER, source)), None)


def _has_words(source: bytes) -> bool:
    if b"dll" in source and any(word in source for word in _WORDS_BESIDE_DLL):
        return True
    if b"DllDirectory" in source:
        return True
    return b"PATH" in source and any(b"PATH" + end in source for end in (b"'", b'"', b"="))


def read_dll_setup(source: bytes, path: str, may_name_a_tool: bool) -> DllSetup:
    """`source` is without our hook. Nearly every file has none of the words, and costs little."""
    has_marker = may_name_a_tool and find_marker(source) is not None
    if is_in_tests(path) or not _has_words(source):
        return DllSetup(marks_the_place=has_marker)
    folders = []
    for patch in _THEIR_PATCH.finditer(source):
        way = "../" * patch["up"].count(b",") + patch["folder"].decode(errors="replace")
        folders.append(posixpath.normpath(posixpath.join(posixpath.dirname(path), way)))
    own = _PROSE.sub(b"", _THEIR_PATCH.sub(b"", source))
    found = DllSetup(
        folders=tuple(folders),
        adds_folders=bool(_ADDS_FOLDERS.search(own)),
        loads_first=b".dll" in own and bool(_OPENS.search(own)),
        sets_path=bool(_SETS_PATH.search(own)),
        marks_the_place=has_marker,
    )
    if not (found.adds_folders or found.loads_first or found.sets_path):
        return found
    return found._replace(words=frozenset(_WORD.findall(own.decode(errors="replace").lower())))
