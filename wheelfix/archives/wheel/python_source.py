"""Read from Python source, without running it, which libraries it opens with ctypes or cffi.

Only strings and comments are told apart from code, so the syntax may be that of any Python.
"""

import re
from collections.abc import Iterator

from wheelfix.archives.wheel.dll_setup import read_dll_setup
from wheelfix.archives.wheel.python_text import STRING, find_in_code
from wheelfix.host.source import read_if_readable
from wheelfix.model.package import Contents, Member
from wheelfix.model.sources import Call, NameSource, PythonSource

LARGEST_SOURCE = 128 << 20  # each is held whole, and a small wheel can inflate to gigabytes
_OPENERS = rb"CDLL|PyDLL|WinDLL|LoadLibrary|dlopen"
_IN_ANY_CALL = (b"DLL", b"LoadLibrary", b"dlopen", b"find_library")
_ANY_CALL = rb"(?:%b|find_library)\s*\(" % _OPENERS
_PIECES = rb"""(?sx) \#[^\r\n]*
    | (?P<string>%b)
    | (?P<function>%b|find_library) \s*\(\s* (?:name\s*=\s*)?
      (?: [rub]?(?P<quote>['"]) (?P<argument>[\w+./-]+) (?P=quote) (?=\s*[,)]) )?
    """ % (STRING, _OPENERS)
_FILE_NAME = rb"""['"](lib[\w+-]+\.[\w.+-]+)['"]"""
# Matches a call's argument that is no library name: None, nothing, `self`, or a computed path.
_NO_NAME = rb"None\b|\)|self\b[,)]|[\w.]*(?:join|Path|path|find_library)\b|str\("
_UNCONDITIONAL = rb"(?:\w[\w.]*\s*(?::[^=]+)?=\s*)?[\w.]*(?:FFI\(\)\.)?"
# No source can open a library of its wheel without one of these.
_FILE_LOOKUP_WORDS = (
    *(b"__file__", b"__path__", b"__spec__", b"importlib", b"pkg_resources", b"pkgutil"),
    *(b"sysconfig", b"sys.prefix", b"sys.path", b"inspect", b"site-packages", b"sitepackages"),
    *(b"ctypes", b"cffi", b"dlopen"),
)
_EXTENDS_A_NAMESPACE = rb"(?:extend_path|declare_namespace)\s*\("
_NOTHING = PythonSource()
_LARGEST_NAMESPACE_INIT = 600  # bytes of code, without strings and comments


def is_python(path: str, size: int) -> bool:
    """Is the file Python source that is small enough to be read?"""
    return path.endswith(".py") and size <= LARGEST_SOURCE


def is_too_large(path: str, size: int) -> bool:
    """Is the file a .py file of over LARGEST_SOURCE bytes, which is not read?

    Callers must then assume that it may open any library.
    """
    return size > LARGEST_SOURCE and path.endswith(".py")


def source_of(contents: Contents, member: Member) -> bytes:
    """Return a Python file's bytes, from its wheel or from disk. Empty if it cannot be read."""
    read = contents.read_member
    return read(member) if read else read_if_readable(member.path) or b""


def read_python(source: bytes, path: str) -> PythonSource | None:
    """Return a Python file's ctypes and cffi loads, wheelfix import hook and DLL search setup.

    It also says whether the file is the __init__.py of a namespace package. `path` is where the
    file is installed. The result is None for the many files that have none of these.
    """
    hook = _NOTHING.hook
    may_name_a_tool = b"wheel" in source  # every hook and marker has this word
    if may_name_a_tool and b"_wheelfix_hook" in source:
        from wheelfix.archives.wheel.hook import split_hook

        hook, source = split_hook(source, path)
    calls: tuple[Call, ...] = ()
    if _may_open_a_library(source):
        calls = tuple(dict.fromkeys(_library_calls(source)))
    is_shared = path.endswith("/__init__.py") and _is_namespace_init(source)
    dll_setup = read_dll_setup(source, path, may_name_a_tool)
    found = PythonSource(calls, hook, is_shared, dll_setup, bool(calls) and _calls_dlopen(source))
    return None if found == _NOTHING else found


def _may_open_a_library(source: bytes) -> bool:
    """Does the text hold what looks like a ctypes or cffi call that opens or finds a library?

    The plain searches for single words come first, since they are many times faster.
    """
    if b"ctypes" not in source and b"dlopen" not in source:
        return False
    return any(word in source for word in _IN_ANY_CALL) and bool(re.search(_ANY_CALL, source))


def _calls_dlopen(source: bytes) -> bool:
    """Does the source call a `dlopen`, such as cffi's, other than one that it defines itself?"""
    pattern = rb"(?:(?P<defined>def\s+)|(?P<method>\.\s*))?dlopen\s*\("
    found = list(find_in_code(pattern, source))
    if any(each["defined"] for each in found):
        return any(each["method"] for each in found)
    return bool(found)


def looks_for_files(source: bytes) -> bool:
    """Does the source have a word such as __file__, importlib or ctypes?

    Source with none of these words is assumed not to locate or open a library of its own wheel.
    """
    return any(word in source for word in _FILE_LOOKUP_WORDS)


def _is_namespace_init(source: bytes) -> bool:
    """Does the source call extend_path or declare_namespace, and have under 600 bytes of code?

    Such an __init__.py belongs to a namespace package, so other projects may install it too.
    """
    if not re.search(_EXTENDS_A_NAMESPACE, source):
        return False
    return len(re.sub(_PIECES, b"", source)) < _LARGEST_NAMESPACE_INIT


def _library_calls(source: bytes) -> Iterator[Call]:
    """Yield a Call for each CDLL, dlopen, find_library or similar call in Python source.

    A string literal gives the Call its name, and a variable gives a Call with an empty name.
    Nothing is yielded for None, for an argument such as os.path.join(...) that builds a path, or
    for a find_library of anything but a literal. If the file calls any of these functions, its
    other strings that look like "libx.so" are yielded too, since they may reach the call through a
    variable.
    """
    nearby, opens = [], False
    file_name = re.compile(_FILE_NAME)
    for piece in re.finditer(_PIECES, source):
        if piece["string"] and (name := file_name.fullmatch(piece["string"])):
            nearby.append(Call(name[1].decode(), NameSource.NEARBY))
        elif piece["function"]:
            opens = True
            yield from _read_call(source, piece)
    if opens:
        yield from nearby


def _read_call(source: bytes, piece: re.Match[bytes]) -> Iterator[Call]:
    argument = (piece["argument"] or b"").decode()
    if piece["function"] == b"find_library":
        if argument:
            yield Call(argument, NameSource.OF_THE_SYSTEM)
    elif argument:
        before = source[max(0, piece.start() - 200) : piece.start()].rpartition(b"\n")[2]
        is_unconditional = re.fullmatch(_UNCONDITIONAL, before)
        yield Call(argument, NameSource.ALWAYS if is_unconditional else NameSource.DIRECTLY)
    elif not re.compile(_NO_NAME).match(source, piece.end()):
        yield Call("", NameSource.COMPUTED)
