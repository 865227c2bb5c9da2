"""Two measures of plain code: the decisions in a function, and docstrings on public names."""

import ast
from importlib import import_module

MOST_DECISIONS = 15
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BRANCHES = (ast.If, ast.IfExp, ast.For, ast.While, ast.ExceptHandler, ast.match_case)


def decisions(function):
    """Count its branches, loops, comprehensions, `and` and `or`, with those of inner functions."""
    count = 1  # as cyclomatic complexity is counted
    for node in ast.walk(function):
        if isinstance(node, _BRANCHES):
            count += 1
        elif isinstance(node, ast.comprehension):
            count += 1 + len(node.ifs)
        elif isinstance(node, ast.BoolOp):
            count += len(node.values) - 1
    return count


def functions_are_simple(source):
    for node in source.nodes:
        if isinstance(node, _FUNCTIONS) and (count := decisions(node)) > MOST_DECISIONS:
            yield f"has {count} decisions in {node.name}"


def public_names_have_docstrings(source):
    """A method needs none if it overrides one of a base class."""
    if not ast.get_docstring(source.tree):
        yield "has no docstring"
    for node in _public(source.tree):
        if not ast.get_docstring(node):
            yield f"has no docstring for {node.name}"
        if isinstance(node, ast.ClassDef):
            for method in _public(node):
                if not ast.get_docstring(method) and not _overrides(source, node, method):
                    yield f"has no docstring for {node.name}.{method.name}"


def _public(parent):
    definitions = (node for node in parent.body if isinstance(node, (ast.ClassDef, *_FUNCTIONS)))
    return [node for node in definitions if not node.name.startswith("_")]


def _overrides(source, owner, method):
    if not owner.bases:
        return False
    bases = getattr(import_module(source.module), owner.name).__mro__[1:]
    return any(hasattr(base, method.name) for base in bases)
