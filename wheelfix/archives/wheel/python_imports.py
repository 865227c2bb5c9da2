"""Find the modules that Python source imports, and whether it catches a failed import of each."""

import ast
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from wheelfix.model.sources import ANY_MODULE, FailureEffect, Use
from wheelfix.names import absolute_module

_LARGEST_PARSED = 1 << 18  # bytes of source; its syntax tree can take 600 times as much memory
_IMPORT_ERRORS = frozenset({"ImportError", "Exception", "BaseException"})
_OPENING_ERRORS = frozenset({"OSError", "IOError", "Exception", "BaseException"})
_IMPORTERS = ("import_module", "__import__")
_EXITS = ("exit", "_exit", "abort")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class _Scope(NamedTuple):
    """The conditions under which a statement runs: in a function, in a `try` or in a handler."""

    is_deferred: bool = False
    survives: frozenset[str] = frozenset()  # the exceptions that are caught, and not raised again
    instead_of: tuple[str, ...] = ()
    function: str = ""
    checked: frozenset[str] = frozenset()  # the variables on which some `if` raises or exits

    def failure_effect(self, errors: frozenset[str]) -> FailureEffect:
        if self.survives & errors:
            return FailureEffect.GUARDED
        return FailureEffect.DEFERRED if self.is_deferred else FailureEffect.REQUIRED


def read_uses(source: bytes | str, package: str) -> list[Use] | None:
    """List a Python file's imports and string literals, each with the effect of a failure to load.

    Strings are listed since they may name libraries. The effect is that the file cannot be
    imported, that a function fails later, or that the error is caught. `package` is where relative
    imports start. The result is None if the source is too large, or if this Python cannot parse it.
    """
    reading = _read(source, package)
    return reading[0] if reading else None


def read_calls(source: bytes) -> set[str]:
    """Return the names of the functions and methods that a file calls while it is imported."""
    reading = _read(source, "")
    return reading[1] if reading else set()


def _read(source: bytes | str, package: str) -> tuple[list[Use], set[str]] | None:
    if len(source) > _LARGEST_PARSED:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
        reader = _Reader(tree, package)
        return list(reader.uses(tree.body, _Scope(checked=_checked_in(tree.body)))), reader.called
    # The parser raises MemoryError for deep nesting too, so that does not prove a shortage.
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def read_uses_in_part(source: bytes, package: str, word: bytes | None) -> list[Use] | None:
    """Do as `read_uses` for a file that is too large or too new to parse, from an excerpt of it.

    The excerpt has the strings that contain `word` or, if that is None, the imports. The result is
    None if even that cannot be made or parsed.
    """
    from wheelfix.archives.wheel.python_excerpt import excerpt

    try:
        text = excerpt(source, word)
    except RecursionError:
        return None
    return None if text is None else read_uses(text, package)


class _Reader:
    """Collects the imports and string literals in a module's syntax tree.

    A top-level function that is called on import is read as if its body stood at the call.
    """

    def __init__(self, tree: ast.Module, package: str) -> None:
        self._package = package
        self._functions = {node.name: node for node in tree.body if isinstance(node, _Function)}
        self._followed: set[tuple[str, _Scope]] = set()
        self.called: set[str] = set()  # on import

    def uses(self, nodes: Iterable[ast.AST], scope: _Scope) -> Iterator[Use]:
        for node in nodes:
            yield from self._uses_in(node, scope)

    def _uses_in(self, node: ast.AST, scope: _Scope) -> Iterator[Use]:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (_import(name, scope) for name in self._imported_by(node))
        elif isinstance(node, ast.Try):
            yield from self._uses_in_try(node, scope)
        elif isinstance(node, ast.With):
            suppressed = frozenset(name for item in node.items for name in _suppressed(item))
            yield from self.uses(node.items, scope)
            yield from self.uses(node.body, scope._replace(survives=scope.survives | suppressed))
        elif isinstance(node, _Function | ast.Lambda):
            inner = _Scope(is_deferred=True, function=scope.function or getattr(node, "name", ""))
            yield from self.uses(ast.iter_child_nodes(node), inner)
        elif isinstance(node, ast.If) and _is_false_on_import(node.test):
            yield from self.uses(node.orelse, scope)
        elif isinstance(node, ast.Call):
            yield from self._uses_in_call(node, scope)
        elif text := _string_value(node):
            yield Use(text, scope.failure_effect(_OPENING_ERRORS), False, function=scope.function)
        elif not (isinstance(node, ast.Expr) and _string_value(node.value)):
            # Both branches of any other `if` count as running, since a test such as one of the
            # platform may hold for every user.
            yield from self.uses(ast.iter_child_nodes(node), scope)

    def _uses_in_try(self, node: ast.Try, scope: _Scope) -> Iterator[Use]:
        # A failure that sets a flag is fatal after all, if the flag is checked later.
        is_checked = not scope.checked.isdisjoint(_assigned_in(node))
        survived = frozenset() if is_checked else _survived(node.handlers, self._functions)
        guarded = scope._replace(survives=scope.survives | survived)
        tried = list(self.uses(node.body, guarded))
        yield from tried
        first_choices = tuple(use.name for use in tried if use.is_import)
        yield from self.uses(node.handlers, scope._replace(instead_of=first_choices))
        yield from self.uses((*node.orelse, *node.finalbody), scope)

    def _uses_in_call(self, node: ast.Call, scope: _Scope) -> Iterator[Use]:
        called = _last_name(node.func)
        if called in _IMPORTERS and node.args:
            yield from (_import(name, scope) for name in self._meant_by(node.args[0]))
        if not scope.is_deferred:
            self.called.add(called)
        is_defined_here = isinstance(node.func, ast.Name) and called in self._functions
        if is_defined_here and not scope.is_deferred and (called, scope) not in self._followed:
            self._followed.add((called, scope))
            body = self._functions[called].body
            yield from self.uses(body, scope._replace(checked=_checked_in(body)))
        yield from self.uses(ast.iter_child_nodes(node), scope)

    def _meant_by(self, argument: ast.expr) -> list[str]:
        """Return the modules that the argument of a call such as import_module may name."""
        if text := _string_value(argument):
            return [absolute_module(text, self._package)]
        # For a computed name, as in f"{package}._core", take each literal's last dotted part as a
        # module that may be imported.
        pieces = (_string_value(each).rpartition(".")[2] for each in ast.walk(argument))
        return list(filter(None, pieces)) or [ANY_MODULE]

    def _imported_by(self, node: ast.Import | ast.ImportFrom) -> list[str]:
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        module = absolute_module("." * node.level + (node.module or ""), self._package)
        return [f"{module}.{alias.name}" for alias in node.names]


def _import(name: str, scope: _Scope) -> Use:
    return Use(name, scope.failure_effect(_IMPORT_ERRORS), True, scope.instead_of, scope.function)


def _string_value(node: ast.AST) -> str:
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


def _checked_in(body: Iterable[ast.stmt]) -> frozenset[str]:
    """Return the variables that an `if` among the statements tests before it raises or exits."""
    ifs = (statement for statement in body if isinstance(statement, ast.If))
    fatal = (each for each in ifs if any(map(_raises_or_exits, (*each.body, *each.orelse))))
    return frozenset(_last_name(node) for each in fatal for node in ast.walk(each.test)) - {""}


def _assigned_in(statement: ast.stmt) -> Iterator[str]:
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return (name.id for name in names if isinstance(name.ctx, ast.Store))


def _survived(
    handlers: list[ast.ExceptHandler], functions: Mapping[str, _Function]
) -> frozenset[str]:
    """Return the names of the exceptions that the handlers catch without raising or exiting.

    Many packages catch a failed import only to raise a clearer error, perhaps in one of the
    module's `functions`.
    """
    survived: set[str] = set()
    for handler in handlers:
        kinds = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
        names = {_last_name(kind) if kind else "BaseException" for kind in kinds}
        nodes = list(ast.walk(handler))
        called = (_last_name(node.func) for node in nodes if isinstance(node, ast.Call))
        nodes += [line for name in called if name in functions for line in functions[name].body]
        if not any(map(_raises_or_exits, nodes)):
            survived |= names
        elif names & _IMPORT_ERRORS:
            break  # a later, wider handler never sees the error
    return frozenset(survived)


def _raises_or_exits(node: ast.AST) -> bool:
    if isinstance(node, ast.Expr):
        node = node.value
    exits = isinstance(node, ast.Call) and _last_name(node.func) in _EXITS
    return exits or isinstance(node, ast.Raise)
