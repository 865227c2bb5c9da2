"""Read from Python source, without running it, which libraries it opens with ctypes or cffi.

Only strings and comments are told apart from code, so the syntax may be that of any Python.
"""

import re
from collections.abc import Iterator

from wheelfix.archives.wheel.dll_setup import read_dll_setup
from wheelfix.archives.wheel.python_text import STRING, find_in_code
from wheelfix.model.sources import Call, NameSource, PythonSource
from wheelfix.patterns import lazy_pattern

LARGEST_SOURCE = 128 << 20  # each is held whole, and a small wheel can inflate to gigabytes
_OPENERS = rb"CDLL|PyDLL|WinDLL|LoadLibrary|dlopen"
_IN_ANY_CALL = (b"DLL", b"LoadLibrary", b"dlopen", b"find_library")
_ANY_CALL = lazy_pattern(rb"(?:%b|find_library)\s*\(" % _OPENERS)
_PIECES = lazy_pattern(
    rb"""(?sx) \#[^\r\n]*
    | (?P<string>%b)
    | (?P<function>%b|find_library) \s*\(\s* (?:name\s*=\s*)?
      (?: [rub]?(?P<quote>['"]) (?P<argument>[\w+./-]+) (?P=quote) (?=\s*[,)]) )?
    """
    % (STRING, _OPENERS)
)
_FILE_NAME = lazy_pattern(rb"""['"](lib[\w+-]+\.[\w.+-]+)['"]""")
# An argument that starts so is the program itself, or a path, and no name to be searched for.
_NO_NAME = lazy_pattern(rb"None\b|\)|self\b[,)]|[\w.]*(?:join|Path|path|find_library)\b|str\(")
_UNCONDITIONAL = lazy_pattern(rb"(?:\w[\w.]*\s*(?::[^=]+)?=\s*)?[\w.]*(?:FFI\(\)\.)?")
# No source can open a library of its wheel without one of these.
_WAYS_TO_A_FILE = (
    *(b"__file__", b"__path__", b"__spec__", b"importlib", b"pkg_resources", b"pkgutil"),
    *(b"sysconfig", b"sys.prefix", b"sys.path", b"inspect", b"site-packages", b"sitepackages"),
    *(b"ctypes", b"cffi", b"dlopen"),
)
_EXTENDS_A_NAMESPACE = lazy_pattern(rb"(?:extend_path|declare_namespace)\s*\(")
_NOTHING = PythonSource()
_ONLY_THAT = 600  # bytes of a file that does little else


def is_python(path: str, size: int) -> bool:
    return path.endswith(".py") and size <= LARGEST_SOURCE


def is_too_large(path: str, size: int) -> bool:
    """Is it Python source that is not read? Nothing may then rest on what it does not do."""
    return size > LARGEST_SOURCE and path.endswith(".py")


def read_python(source: bytes, path: str) -> PythonSource | None:
    """None for the many files that have nothing to do with native code."""
    hook = _NOTHING.hook
    may_name_a_tool = b"wheel" in source  # one search, for all that concerns hooks
    if may_name_a_tool and b"_wheelfix_hook" in source:
        from wheelfix.archives.wheel.hook import split_hook

        hook, source = split_hook(source, path)
    calls: tuple[Call, ...] = ()
    if _has_a_call(source):
        calls = tuple(dict.fromkeys(_calls(source)))
    is_shared = path.endswith("/__init__.py") and _is_shared(source)
    dll_setup = read_dll_setup(source, path, may_name_a_tool)
    found = PythonSource(calls, hook, is_shared, dll_setup, bool(calls) and _calls_dlopen(source))
    return None if found == _NOTHING else found


def _has_a_call(source: bytes) -> bool:
    """A search for one word is many times faster than one for any of several."""
    if b"ctypes" not in source and b"dlopen" not in source:
        return False
    return any(word in source for word in _IN_ANY_CALL) and bool(_ANY_CALL.search(source))


def _calls_dlopen(source: bytes) -> bool:
    pattern = rb"(?:(?P<defined>def\s+)|(?P<method>\.\s*))?dlopen\s*\("
    found = list(find_in_code(pattern, source))
    if any(each["defined"] for each in found):
        return any(each["method"] for each in found)
    return bool(found)


def looks_for_files(source: bytes) -> bool:
    return any(word in source for word in _WAYS_TO_A_FILE)


def _is_shared(source: bytes) -> bool:
    if not _EXTENDS_A_NAMESPACE.search(source):
        return False
    return len(_PIECES.sub(b"", source)) < _ONLY_THAT


def _calls(source: bytes) -> Iterator[Call]:
    nearby, opens = [], False
    for piece in _PIECES.finditer(source):
        if piece["string"] and (name := _FILE_NAME.fullmatch(piece["string"])):
            nearby.append(Call(name[1].decode(), NameSource.NEARBY))
        elif piece["function"]:
            opens = True
            yield from _call(source, piece)
    if opens:
        yield from nearby


def _call(source: bytes, piece: re.Match[bytes]) -> Iterator[Call]:
    argument = (piece["argument"] or b"").decode()
    if piece["function"] == b"find_library":
        if argument:
            yield Call(argument, NameSource.OF_THE_SYSTEM)
    elif argument:
        before = source[max(0, piece.start() - 200) : piece.start()].rpartition(b"\n")[2]
        is_unconditional = _UNCONDITIONAL.fullmatch(before)
        yield Call(argument, NameSource.ALWAYS if is_unconditional else NameSource.DIRECTLY)
    elif not _NO_NAME.match(source, piece.end()):
        yield Call("", NameSource.COMPUTED)
