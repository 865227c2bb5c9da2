"""Look things up in a recipe, through its templates, selectors and conditions."""

import ast
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

import yaml

_UNKNOWN = "__unknown__"
_STATEMENT = r"\{%[^%]*%\}|\{#[^#]*#\}"
_EXPRESSION = r"\$?\{\{([^{}]*)\}\}"
_JINJA_CONSTANT = r"""\{%-?\s*set\s+(\w+)\s*=\s*["']([^"'\n]*)["']\s*-?%\}"""
_CONTEXT = r"(?m)^context:.*\n(?:(?:[ #].*)?\n)*"
_CONTEXT_CONSTANT = r"""(?m)^ +(\w+): *["']?([\w.+-]+)["']? *(?:#.*)?$"""
_SELECTOR = r"#\s*\[([^\[\]]+)\]\s*$"
_LONGEST_CONDITION = 500


class Recipe:
    """A recipe parsed for one subdir, with its selectors applied and simple templates filled in."""

    def __init__(self, text: str, subdir: str) -> None:
        self._facts = _platform_facts(subdir)
        selected = "".join(
            f"{line}\n"
            for line in text.splitlines()
            if not (selector := re.search(_SELECTOR, line)) or self._holds(selector[1]) is not False
        )
        try:
            # `compose` constructs no Python objects, and keeps every value of a repeated key.
            root = yaml.compose(_expand(selected), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
            root = None
        self._top = [root] if root else []

    def build_list(self, package: str, keys: Collection[str]) -> tuple[str, ...]:
        """Return the globs that the recipe lists for `package` under any of `keys` in `build`.

        An example of a key is missing_dso_whitelist. The list comes from the recipe's output named
        `package` or, if that output has no such list, from the top level. If no output has that
        name, the lists of the top level and of every output are combined.
        """
        outputs = self._items(_values(self._top, ["outputs"]))
        own = _outputs_named(package, outputs)
        if own:
            lists = _lists(own, keys) or _lists(self._top, keys)
        else:
            # The top-level build script installs the files of all the outputs.
            lists = _lists(self._top + outputs, keys)
        texts = (item.value for item in self._items(lists) if isinstance(item, yaml.ScalarNode))
        return tuple(dict.fromkeys(glob for text in texts if (glob := _glob(text))))

    def _items(self, nodes: list[yaml.Node]) -> list[yaml.Node]:
        """Flatten YAML lists into their items, replacing each `if` by its `then` or its `else`.

        Both branches are taken if the condition cannot be evaluated.
        """
        items, seen, ahead = [], set(), nodes[::-1]
        while ahead:
            node = ahead.pop()
            if id(node) in seen:  # an alias can repeat a list, or hold itself
                continue
            seen.add(id(node))
            if isinstance(node, yaml.SequenceNode):
                ahead += node.value[::-1]
            elif conditions := _texts(_values([node], ["if"])):
                holds = self._holds(conditions[0])
                branches = {True: ["then"], False: ["else"], None: ["then", "else"]}[holds]
                ahead += _values([node], branches)[::-1]
            else:
                items.append(node)
        return items

    def _holds(self, condition: str) -> bool | None:
        """Evaluate a selector or `if` condition; None if it depends on more than the platform."""
        if len(condition) > _LONGEST_CONDITION:
            return None
        try:
            return self._evaluate(ast.parse(condition.strip(), mode="eval").body)
        except (SyntaxError, ValueError):
            return None

    def _evaluate(self, node: ast.expr) -> bool | None:
        match node:
            case ast.Name(name):
                return self._facts.get(name)
            case ast.UnaryOp(ast.Not(), operand):
                value = self._evaluate(operand)
                return None if value is None else not value
            case ast.BoolOp(operator, operands):
                values, decisive = [*map(self._evaluate, operands)], isinstance(operator, ast.Or)
                if decisive in values:
                    return decisive
                return None if None in values else not decisive
        return None


def _platform_facts(subdir: str) -> dict[str, bool]:
    system, _, cpu = subdir.partition("-")
    if not cpu:
        return {}
    facts = {name: name == system for name in ("linux", "osx", "win")}
    facts |= {name: name == cpu for name in ("aarch64", "arm64", "ppc64le", "s390x")}
    return facts | {"unix": system != "win", "x86_64": cpu == "64", "linux64": subdir == "linux-64"}


def _expand(text: str) -> str:
    """Replace each {{ name }} in a recipe by its constant value, and any other by `_UNKNOWN`.

    Jinja statements and comments are removed.
    """
    constants = dict(re.findall(_JINJA_CONSTANT, text))
    if context := re.search(_CONTEXT, text):
        constants.update(re.findall(_CONTEXT_CONSTANT, context[0]))

    def value(expression: re.Match[str]) -> str:
        name, *filters = (part.strip() for part in expression[1].split("|"))
        found = constants.get(name)
        if found is None or filters not in ([], ["lower"]):
            return _UNKNOWN
        return str(found.lower() if filters else found)

    text = re.sub(_EXPRESSION, value, re.sub(_STATEMENT, "", text))
    # Drop an unknown expression that is alone on its line, since it could make the YAML invalid.
    return "".join(f"{line}\n" for line in text.splitlines() if line.strip() != _UNKNOWN)


def _glob(text: str) -> str | None:
    """Turn an allow-list item into a glob, with * for each template that could not be filled in.

    Return None for a YAML null, and for a file name that is all template, since * would allow every
    library.
    """
    file_name = text.rpartition("/")[2]
    known = re.sub(rf"{_UNKNOWN}|^lib|\.so|\.dylib|\W", "", file_name)
    is_all_unknown = _UNKNOWN in file_name and not known
    if text in ("null", "~") or is_all_unknown:
        return None
    return text.replace(_UNKNOWN, "*")


def _values(nodes: Iterable[yaml.Node], keys: Collection[str]) -> list[yaml.Node]:
    """Return the values that the mapping nodes have under any of `keys`."""
    return [
        value
        for node in dict.fromkeys(nodes)
        if isinstance(node, yaml.MappingNode)
        for key, value in node.value
        if isinstance(key, yaml.ScalarNode) and key.value in keys
    ]


def _texts(nodes: Iterable[yaml.Node]) -> list[str]:
    return [node.value for node in nodes if isinstance(node, yaml.ScalarNode)]


def _names(output: yaml.Node) -> list[str]:
    return _texts(_values([output, *_values([output], ["package"])], ["name"]))


def _outputs_named(package: str, outputs: list[yaml.Node]) -> list[yaml.Node]:
    """Return the recipe's outputs that are named `package`.

    If there is none, return those whose name would match once its unfilled templates are wildcards.
    """
    if exact := [output for output in outputs if package in _names(output)]:
        return exact
    return [
        output
        for output in outputs
        if any(fnmatchcase(package, name.replace(_UNKNOWN, "*")) for name in _names(output))
    ]


def _lists(recipes: list[yaml.Node], keys: Collection[str]) -> list[yaml.Node]:
    """Return the nodes under `keys` in each recipe's `build` or `build.dynamic_linking`."""
    builds = _values(recipes, ["build"])
    return _values(builds + _values(builds, ["dynamic_linking"]), keys)
