"""The import hook: its text, where it goes in a source file, and how it is read back."""

import ast
import codecs
import posixpath
import re
import tokenize
from collections.abc import Iterator

from wheelfix.archives.wheel.steering import MARKER
from wheelfix.model.sources import Hook, Setting
from wheelfix.patterns import lazy_pattern

_BEGIN, _END = "# wheelfix: begin", "# wheelfix: end"
_BLOCK = lazy_pattern(rf"(?s){_BEGIN}.*?{_END}(?:\r\n|\r|\n)?".encode())
_BLANKS = lazy_pattern(rb"\A(?:[ \t\f]|\\(?:\r\n|\r|\n))+")
_ARGUMENTS = lazy_pattern(rb"(?s)[\r\n]_wheelfix_hook(\(.*\))\s+del ")

# These must run on any Python that a wheel may be for.
_START = """\
# wheelfix: begin. This leads the wheel's libraries to the files that were shipped with them.
def _wheelfix_hook(settings, libraries{more}):
    import os

    here = os.path.dirname(os.path.abspath(__file__))
"""
_SETS = """\
    for names, path in settings:
        path = os.path.normpath(os.path.join(here, path))
        # What the user has set wins. What another wheel's hook has set does not.
        free = [os.environ.get(n) in (None, "", os.environ.get("WHEELFIX_" + n)) for n in names]
        if all(free) and os.path.exists(path):
            for name in names:
                os.environ[name] = os.environ["WHEELFIX_" + name] = path
"""
_LOADS = """\
    for path in libraries:
        if os.path.exists(os.path.join(here, path)):
            import ctypes

            ctypes.CDLL(os.path.normpath(os.path.join(here, path)))
"""
_CALL = """

_wheelfix_hook(
{arguments})
del _wheelfix_hook
# wheelfix: end
"""
_PLAIN_STRING = lazy_pattern("(?i)[ru]?['\"]")
_NOT_CODE = (tokenize.COMMENT, tokenize.NL)


def read_hook(source: bytes, path: str) -> Hook:
    """`path` is where the source is installed. A block that is not as we write it is no hook."""
    block = _BLOCK.search(source)
    arguments = block and _ARGUMENTS.search(block[0])
    if not arguments:
        return Hook()

    def installed(relative: str) -> str:
        return posixpath.normpath(posixpath.join(posixpath.dirname(path), relative))

    try:
        settings, loads, *more = ast.literal_eval(arguments[1].decode("ascii"))
        return Hook(
            tuple(Setting(tuple(map(str, names)), installed(to)) for names, to in settings),
            tuple(map(installed, loads)),
            tuple(installed(folder) for folders in more for folder in folders),
        )
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return Hook()


def with_hook(
    source: bytes, path: str, hook: Hook, with_folders: str = "", at_marker: bool = False
) -> bytes:
    """The source with one hook, which also does what an earlier one did.

    `with_folders` is the system's code for a hook that has folders: it adds them, and loads.
    Raises SyntaxError, ValueError or tokenize.TokenError where its start is not Python.
    """
    hook = read_hook(source, path).joined(hook)
    body = _BLOCK.sub(b"", source.removeprefix(codecs.BOM_UTF8))
    mark = codecs.BOM_UTF8 if source.startswith(codecs.BOM_UTF8) else b""
    first_line_end = re.search(rb"\r\n|\r|\n", body)
    newline = first_line_end[0] if first_line_end else b"\n"
    marker = MARKER.search(body) if at_marker else None
    at = marker.start() if marker else _end_of_preamble(body)
    before, after = body[:at], body[at:]
    if before and not before.endswith((b"\n", b"\r")):
        before, after = before + newline, _BLANKS.sub(b"", after)
    text = _text(hook, path, with_folders)
    return mark + before + text.encode().replace(b"\n", newline) + after


def _text(hook: Hook, path: str, with_folders: str) -> str:
    here = posixpath.dirname(path)
    settings = [(list(names), posixpath.relpath(to, here)) for names, to in hook.settings]
    loads = [posixpath.relpath(library, here) for library in hook.loads]
    arguments: list[object] = [settings, loads]
    start, loading = _START.format(more=""), _LOADS if loads else ""
    if hook.folders:
        arguments.append([posixpath.relpath(folder, here) for folder in hook.folders])
        start, loading = _START.format(more=", folders"), with_folders
    call = _CALL.format(arguments="".join(f"    {argument!a},\n" for argument in arguments))
    return start + (_SETS if settings else "") + loading + call


def _end_of_preamble(body: bytes) -> int:
    """The byte after the leading comments, the docstring and the __future__ imports."""
    lines = body.splitlines(keepends=True)
    encoding, _ = tokenize.detect_encoding(iter(lines).__next__)
    # Only tokens are read, and only the first few: the rest may be for a newer Python.
    texts = (line.rstrip(b"\r\n").decode(encoding) + "\n" for line in lines)
    ends = list(_ends_in_preamble(tokenize.generate_tokens(texts.__next__)))
    if not ends:
        return 0
    row, column = ends[-1].end
    if ends[-1].string != ";":
        return sum(map(len, lines[:row]))
    within = lines[row - 1].decode(encoding)[:column].encode(encoding)
    return sum(map(len, lines[: row - 1])) + len(within)


def _ends_in_preamble(tokens: Iterator[tokenize.TokenInfo]) -> Iterator[tokenize.TokenInfo]:
    """The token that ends each of its parts."""
    words: list[str] = []  # of the statement so far, with any string as a quote
    is_first = True
    for token in tokens:
        if token.type in _NOT_CODE:
            if is_first and not words:
                yield token
        elif token.type == tokenize.NEWLINE or token.string == ";":
            is_docstring = is_first and '"' in words
            if words and not is_docstring and words[0] != "from":
                return
            yield token
            words, is_first = [], False
        else:
            is_text = token.type == tokenize.STRING and _PLAIN_STRING.match(token.string)
            words.append('"' if is_text else token.string)
            if not _may_stay_in_front(words, is_first):
                return


def _may_stay_in_front(words: list[str], is_first: bool) -> bool:
    if words[0] == "from":
        return words[1:2] in ([], ["__future__"])
    calls_something = words[-1] == "(" and '"' in words
    return is_first and words[-1] in ('"', "(", ")") and not calls_something
