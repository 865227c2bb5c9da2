"""Cut Python source down to the statements that bear on one question, without parsing it.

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
    """Cut source down to the strings that contain `word` or, if that is None, to the imports.

    The result keeps each such line, the blocks around it, and the calls of the functions that hold
    it. It is None where those calls go too deep to follow.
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
    """Yield the wanted lines of a block, with the headers of the statements around them."""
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
    """Widen a test to the lines that raise or exit, which decide what a `try` survives."""
    raises_or_exits = re.compile(_RAISES_OR_EXITS).search
    return lambda code: is_wanted(code) or bool(raises_or_exits(code))


def _filler(first_of_a_body: bytes) -> bytes:
    """Return a line that does nothing, to keep a block valid once its body is cut out."""
    return b"case _: pass" if re.match(rb"case\b[^=]*:", first_of_a_body) else b"pass"


def _shortened(code: bytes, word: bytes | None) -> bytes:
    """Reduce a very long line, such as a table, to its calls and its strings with `word`."""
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
