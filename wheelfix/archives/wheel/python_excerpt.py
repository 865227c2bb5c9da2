"""Cut Python source down to its import lines, or to the lines with some string, without parsing it.

A syntax tree takes 200 times the size of a generated table, and one line in a newer syntax makes a
whole file unparsable. Only strings, comments, brackets and indentation are told apart here.
"""

import keyword
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from wheelfix.archives.wheel.python_text import STRING

_DEEPEST_CALLS = 8
_LONGEST_LINE = 1 << 16
_TEXT = rb"(?sx) \#[^\n]* | (%b)" % STRING
_TOKEN = rb"(?sx) \#[^\n]* | %b | \\\n | [\[\](){}\n]" % STRING
_CONTINUES = rb"(?:else|elif|except|finally)\b"
_TRY = rb"try\b"
_DEFINES = rb"(?:async\s+)?def\s+(\w+)"
_CALLS = rb"(?<![\w.])(\w++)\s*\("
_RAISES_OR_EXITS = rb"\b(?:raise|_?exit|abort)\b"


class _Line(NamedTuple):
    """A logical line of Python, which brackets or backslashes may spread over several lines."""

    indent: bytes
    code: bytes


def excerpt(source: bytes, word: bytes | None) -> str | None:
    """Return only the lines of Python source that have `word` in a string, as parsable source.

    If `word` is None, the lines that contain "import" are kept instead. Either way, the result also
    keeps the `if`, `try` or `def` around each line, and the calls of the top-level functions that
    hold one, so that it still shows when the line runs. It is None if those calls nest too deeply
    to follow.
    """
    source = source.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    functions: set[bytes] = set()
    calls_in = re.compile(_CALLS).findall

    def is_wanted(code: bytes) -> bool:
        if word is None and b"import" in code:
            return True
        if word and word in code and any(word in text for text in re.findall(_TEXT, code)):
            return True
        return bool(functions) and not functions.isdisjoint(calls_in(code))

    for _ in range(_DEEPEST_CALLS):
        kept = list(_wanted_among(_code_lines(source), is_wanted))
        definitions = (re.match(_DEFINES, line.code) for line in kept if not line.indent)
        names = {definition[1] for definition in definitions if definition}
        if names <= functions:
            text = b"\n".join(line.indent + _shortened(line.code, word) for line in kept)
            return text.decode(errors="replace")
        functions |= names
    return None


def _code_lines(source: bytes) -> Iterator[_Line]:
    for text in _logical_lines(source):
        code = text.lstrip()
        if code and not code.startswith(b"#"):
            yield _Line(text[: len(text) - len(code)].rpartition(b"\f")[2], code)


def _logical_lines(source: bytes) -> Iterator[bytes]:
    start = depth = 0
    for token in re.finditer(_TOKEN, source):
        first = source[token.start()]
        if first in b"([{":
            depth += 1
        elif first in b")]}":
            depth -= 1
        elif first in b"\n" and depth <= 0:
            yield source[start : token.start()]
            start, depth = token.end(), 0
    yield source[start:]


def _statements(lines: Iterable[_Line]) -> Iterator[list[_Line]]:
    """Group the lines of a block into statements, each with its decorators, clauses and bodies."""
    is_clause = re.compile(_CONTINUES).match
    statement: list[_Line] = []
    for line in lines:
        is_outer = statement and len(line.indent) <= len(statement[0].indent)
        if is_outer and not statement[-1].code.startswith(b"@") and not is_clause(line.code):
            yield statement
            statement = []
        statement.append(line)
    if statement:
        yield statement


def _wanted_among(lines: Iterable[_Line], is_wanted: Callable[[bytes], bool]) -> Iterator[_Line]:
    """Yield the lines that pass `is_wanted`, with the `if`, `def` or other headers around them.

    A body that loses all its lines gets a `pass`. In a `try`, lines that raise or exit are kept
    too, since they show whether a handler lets the program go on.
    """
    for statement in _statements(lines):
        if not any(is_wanted(line.code) for line in statement):
            continue
        is_a_try = re.match(_TRY, statement[0].code)
        for header, body in _clauses(statement):
            yield header
            kept = list(
                _wanted_among(body, _or_raises_or_exits(is_wanted) if is_a_try else is_wanted)
            )
            yield from kept
            if body and not kept:
                yield _Line(body[0].indent, _filler(body[0].code))


def _clauses(statement: Sequence[_Line]) -> list[tuple[_Line, list[_Line]]]:
    """Split a statement into (header, body) pairs, such as its `if` and its `else`."""
    clauses: list[tuple[_Line, list[_Line]]] = []
    for line in statement:
        if len(line.indent) > len(statement[0].indent):
            clauses[-1][1].append(line)
        else:
            clauses.append((line, []))
    return clauses


def _or_raises_or_exits(is_wanted: Callable[[bytes], bool]) -> Callable[[bytes], bool]:
    """Return a test that accepts what `is_wanted` does, and also any line that raises or exits."""
    raises_or_exits = re.compile(_RAISES_OR_EXITS).search
    return lambda code: is_wanted(code) or bool(raises_or_exits(code))


def _filler(first_of_a_body: bytes) -> bytes:
    """Return `pass` to replace a body that was cut out, or `case _: pass` in a `match`."""
    return b"case _: pass" if re.match(rb"case\b[^=]*:", first_of_a_body) else b"pass"


def _shortened(code: bytes, word: bytes | None) -> bytes:
    """Replace a line of over 64 KB by a list of just its calls and its strings that have `word`.

    Shorter lines are returned unchanged, as are block headers and lines that import or raise.
    """
    if len(code) <= _LONGEST_LINE:
        return code
    bare = re.sub(_TEXT, b"", code)
    is_plain = not bare.rstrip().endswith(b":") and not re.search(rb"import|\braise\b", bare)
    if not is_plain:
        return code
    strings = dict.fromkeys(text for text in re.findall(_TEXT, code) if word and word in text)
    calls = dict.fromkeys(name + b"()" for name in re.findall(_CALLS, bare) if _is_callable(name))
    return b"[%b]" % b", ".join([*strings, *calls])


def _is_callable(name: bytes) -> bool:
    return name.decode().isidentifier() and not keyword.iskeyword(name.decode())
