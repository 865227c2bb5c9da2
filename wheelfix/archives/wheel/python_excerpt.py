"""Cut Python source down to the statements that bear on one question, without parsing it.

A syntax tree takes 200 times the size of a generated table, and one line in a newer syntax makes a
whole file unparsable. Only strings, comments, brackets and indentation are told apart here.
"""

import keyword
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from wheelfix.archives.wheel.python_text import STRING
from wheelfix.patterns import lazy_pattern

_DEEPEST_CALLS = 8
_LONGEST_LINE = 1 << 16
_TEXT = lazy_pattern(rb"(?sx) \#[^\n]* | (%b)" % STRING)
_TOKEN = lazy_pattern(rb"(?sx) \#[^\n]* | %b | \\\n | [\[\](){}\n]" % STRING)
_CONTINUES = lazy_pattern(rb"(?:else|elif|except|finally)\b")
_TRY = lazy_pattern(rb"try\b")
_DEFINES = lazy_pattern(rb"(?:async\s+)?def\s+(\w+)")
_CALLS = lazy_pattern(rb"(?<![\w.])(\w++)\s*\(")
_GIVES_UP = lazy_pattern(rb"\b(?:raise|_?exit|abort)\b")


class _Line(NamedTuple):
    """A logical one."""

    indent: bytes
    code: bytes


def excerpt(source: bytes, word: bytes | None) -> str | None:
    """All that bears on the strings with a word in them or, given none, on the imports.

    That is each such line, the blocks around it, and the calls of the functions that hold it.
    None where those calls go too deep to follow.
    """
    source = source.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    functions: set[bytes] = set()

    def is_wanted(code: bytes) -> bool:
        if word is None and b"import" in code:
            return True
        if word and word in code and any(word in text for text in _TEXT.findall(code)):
            return True
        return bool(functions) and not functions.isdisjoint(_CALLS.findall(code))

    for _ in range(_DEEPEST_CALLS):
        kept = list(_wanted_among(_lines(source), is_wanted))
        definitions = (_DEFINES.match(line.code) for line in kept if not line.indent)
        names = {definition[1] for definition in definitions if definition}
        if names <= functions:
            text = b"\n".join(line.indent + _shortened(line.code, word) for line in kept)
            return text.decode(errors="replace")
        functions |= names
    return None


def _lines(source: bytes) -> Iterator[_Line]:
    for text in _split(source):
        code = text.lstrip()
        if code and not code.startswith(b"#"):
            yield _Line(text[: len(text) - len(code)].rpartition(b"\f")[2], code)


def _split(source: bytes) -> Iterator[bytes]:
    start = depth = 0
    for token in _TOKEN.finditer(source):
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
    """Those of one block, each with its decorators, its clauses and their bodies."""
    statement: list[_Line] = []
    for line in lines:
        if statement and _starts_another(statement, line):
            yield statement
            statement = []
        statement.append(line)
    if statement:
        yield statement


def _starts_another(statement: Sequence[_Line], line: _Line) -> bool:
    if len(line.indent) > len(statement[0].indent) or statement[-1].code.startswith(b"@"):
        return False
    return not _CONTINUES.match(line.code)


def _wanted_among(lines: Iterable[_Line], is_wanted: Callable[[bytes], bool]) -> Iterator[_Line]:
    for statement in _statements(lines):
        if not any(is_wanted(line.code) for line in statement):
            continue
        is_a_try = _TRY.match(statement[0].code)
        for header, body in _clauses(statement):
            yield header
            kept = list(_wanted_among(body, _or_gives_up(is_wanted) if is_a_try else is_wanted))
            yield from kept
            if body and not kept:
                yield _Line(body[0].indent, _filler(body[0].code))


def _clauses(statement: Sequence[_Line]) -> list[tuple[_Line, list[_Line]]]:
    clauses: list[tuple[_Line, list[_Line]]] = []
    for line in statement:
        if len(line.indent) > len(statement[0].indent):
            clauses[-1][1].append(line)
        else:
            clauses.append((line, []))
    return clauses


def _or_gives_up(is_wanted: Callable[[bytes], bool]) -> Callable[[bytes], bool]:
    """Whether a handler raises or exits decides what its `try` survives."""
    return lambda code: is_wanted(code) or bool(_GIVES_UP.search(code))


def _filler(first_of_a_body: bytes) -> bytes:
    return b"case _: pass" if re.match(rb"case\b[^=]*:", first_of_a_body) else b"pass"


def _shortened(code: bytes, word: bytes | None) -> bytes:
    """Of a table, only the strings that have the word."""
    if len(code) <= _LONGEST_LINE:
        return code
    bare = _TEXT.sub(b"", code)
    is_plain = not bare.rstrip().endswith(b":") and not re.search(rb"import|\braise\b", bare)
    if not is_plain:
        return code
    strings = dict.fromkeys(text for text in _TEXT.findall(code) if word and word in text)
    calls = dict.fromkeys(name + b"()" for name in _CALLS.findall(bare) if _is_callable(name))
    return b"[%b]" % b", ".join([*strings, *calls])


def _is_callable(name: bytes) -> bool:
    return name.decode().isidentifier() and not keyword.iskeyword(name.decode())
