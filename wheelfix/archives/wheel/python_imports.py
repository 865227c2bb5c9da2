"""Read from Python source, without running it, what it imports and how badly it needs each."""

import ast
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from wheelfix.model.sources import FailureEffect, Use

_LARGEST_PARSED = 1 << 18  # a syntax tree can take 600 times as much
_IMPORT_ERRORS = frozenset({"ImportError", "Exception", "BaseException"})
_OPENING_ERRORS = frozenset({"OSError", "IOError", "Exception", "BaseException"})
_IMPORTERS = ("import_module", "__import__")
_EXITS = ("exit", "_exit", "abort")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class _Place(NamedTuple):
    """What surrounds a statement."""

    is_deferred: bool = False
    survives: frozenset[str] = frozenset()  # the exceptions that are caught, and not raised again
    instead_of: tuple[str, ...] = ()

    def failure_effect(self, errors: frozenset[str]) -> FailureEffect:
        if self.survives & errors:
            return FailureEffect.GUARDED
        return FailureEffect.DEFERRED if self.is_deferred else FailureEffect.REQUIRED


def read_uses(source: bytes | str, package: str) -> list[Use] | None:
    """`package` is where its relative imports start. None where it cannot be parsed here."""
    if len(source) > _LARGEST_PARSED:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
        return list(_Reader(tree, package).uses(tree.body, _Place()))
    # The parser raises MemoryError for deep nesting too, so that does not prove a shortage.
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def read_uses_in_part(source: bytes, package: str, word: bytes | None) -> list[Use] | None:
    """For source that cannot be parsed whole: the strings with a word, or else the imports."""
    from wheelfix.archives.wheel.python_excerpt import excerpt

    try:
        text = excerpt(source, word)
    except RecursionError:
        return None
    return None if text is None else read_uses(text, package)


class _Reader:
    def __init__(self, tree: ast.Module, package: str) -> None:
        self._package = package
        self._functions = {node.name: node for node in tree.body if isinstance(node, _Function)}
        self._followed: set[tuple[str, _Place]] = set()

    def uses(self, nodes: Iterable[ast.AST], place: _Place) -> Iterator[Use]:
        for node in nodes:
            yield from self._uses_in(node, place)

    def _uses_in(self, node: ast.AST, place: _Place) -> Iterator[Use]:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (_import(name, place) for name in self._imported_by(node))
        elif isinstance(node, ast.Try):
            yield from self._uses_in_try(node, place)
        elif isinstance(node, ast.With):
            suppressed = frozenset(name for item in node.items for name in _suppressed(item))
            yield from self.uses(node.items, place)
            yield from self.uses(node.body, place._replace(survives=place.survives | suppressed))
        elif isinstance(node, _Function | ast.Lambda):
            yield from self.uses(ast.iter_child_nodes(node), _Place(is_deferred=True))
        elif isinstance(node, ast.If) and _is_false_on_import(node.test):
            yield from self.uses(node.orelse, place)
        elif isinstance(node, ast.Call):
            yield from self._uses_in_call(node, place)
        elif text := _text(node):
            yield Use(text, place.failure_effect(_OPENING_ERRORS), is_import=False)
        elif not (isinstance(node, ast.Expr) and _text(node.value)):
            # Any other `if` may well be true for every user, as one on the platform is.
            yield from self.uses(ast.iter_child_nodes(node), place)

    def _uses_in_try(self, node: ast.Try, place: _Place) -> Iterator[Use]:
        survived = _survived(node.handlers)
        guarded = place._replace(survives=place.survives | survived)
        tried = list(self.uses(node.body, guarded))
        yield from tried
        first_choices = tuple(use.name for use in tried if use.is_import)
        yield from self.uses(node.handlers, place._replace(instead_of=first_choices))
        yield from self.uses((*node.orelse, *node.finalbody), place)

    def _uses_in_call(self, node: ast.Call, place: _Place) -> Iterator[Use]:
        called = _last_name(node.func)
        if called in _IMPORTERS and node.args and (text := _text(node.args[0])):
            name = text.lstrip(".")
            yield _import(self._absolute(name, len(text) - len(name)), place)
        elif called in _IMPORTERS and node.args:
            # Of a name that is put together, the last piece is most likely the module's own.
            pieces = (_text(each).rpartition(".")[2] for each in ast.walk(node.args[0]))
            yield from (_import(piece, place) for piece in pieces if piece)
        is_our_own = isinstance(node.func, ast.Name) and called in self._functions
        if is_our_own and not place.is_deferred and (called, place) not in self._followed:
            self._followed.add((called, place))
            yield from self.uses(self._functions[called].body, place)
        yield from self.uses(ast.iter_child_nodes(node), place)

    def _imported_by(self, node: ast.Import | ast.ImportFrom) -> list[str]:
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        module = self._absolute(node.module or "", node.level)
        return [f"{module}.{alias.name}" for alias in node.names]

    def _absolute(self, name: str, level: int) -> str:
        if not level:
            return name
        start = self._package.rsplit(".", level - 1)[0]
        return f"{start}.{name}".strip(".")


def _import(name: str, place: _Place) -> Use:
    return Use(name, place.failure_effect(_IMPORT_ERRORS), instead_of=place.instead_of)


def _text(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _last_name(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def _is_false_on_import(test: ast.expr) -> bool:
    return _last_name(test) == "TYPE_CHECKING" or ast.unparse(test) == "__name__ == '__main__'"


def _suppressed(item: ast.withitem) -> list[str]:
    call = item.context_expr
    if isinstance(call, ast.Call) and _last_name(call.func) == "suppress":
        return list(map(_last_name, call.args))
    return []


def _survived(handlers: list[ast.ExceptHandler]) -> frozenset[str]:
    """Many a package catches the failure of its core only to word it better."""
    survived: set[str] = set()
    for handler in handlers:
        kinds = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
        names = {_last_name(kind) if kind else "BaseException" for kind in kinds}
        if not any(map(_gives_up, ast.walk(handler))):
            survived |= names
        elif names & _IMPORT_ERRORS:
            break  # a later, wider handler never sees it
    return frozenset(survived)


def _gives_up(node: ast.AST) -> bool:
    exits = isinstance(node, ast.Call) and _last_name(node.func) in _EXITS
    return exits or isinstance(node, ast.Raise)
