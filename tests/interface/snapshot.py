"""Describe the interface as facts, one to a line. Adding to it must leave each old fact true.

Run as a program, this adds today's facts to the stored ones. It never removes one.
"""

import dataclasses
import inspect
import io
import json
import re
from contextlib import redirect_stderr, redirect_stdout
from enum import Enum

import wheelfix
from tests.interface.samples import STORED
from tests.support.cli import SCHEMA, run
from wheelfix.cli.parser import parse
from wheelfix.cli.table import COMMANDS
from wheelfix.settings.options import SPECS, Options

SNAPSHOT = STORED / "interface.txt"


def released_facts():
    return SNAPSHOT.read_text().splitlines()


def current_facts():
    return [
        *command_facts(),
        *option_facts(),
        *rule_facts(),
        *schema_facts(json.loads(SCHEMA.read_text())),
        *python_facts({name: getattr(wheelfix, name) for name in wheelfix.__all__}),
    ]


def losses(old_facts, new_facts):
    return sorted(set(old_facts) - set(new_facts))


def command_facts():
    for command in COMMANDS:
        accepted = []
        for operands in ([], ["a"], ["a", "b"], ["a", "b", "c"]):
            if (given := _parsed(command, *operands)) is not None:
                accepted.append(operands)
                yield f"command {' '.join([command, *operands])}: {_describe(given)}"
        for flag, takes_value in _flags():
            # Given twice, a value shows whether it adds or replaces.
            words = [flag, "x", flag, "y"] if takes_value else [flag]
            if (given := _parsed(command, *accepted[0], *words)) is not None:
                options = {name: value for name, value in given.items() if name in SPECS}
                yield f"flag {command} {' '.join(words)}: {_describe(options)}"


def _flags():
    """Each flag that a command might take, with the --no- forms that --help hides."""
    for spec in SPECS.values():
        for flag in spec.flags:
            yield flag, bool(spec.metavar)
            if flag.startswith("--") and not spec.metavar:
                yield f"--no-{flag[2:]}", False


def _parsed(*arguments):
    """What the arguments set, or None if they are refused."""
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            _, given = parse(list(arguments))
    except SystemExit:
        return None
    return {name: value for name, value in given.items() if value is not None}


def _describe(given):
    return " ".join(f"{name}={value}" for name, value in sorted(given.items())) or "accepted"


def option_facts():
    defaults = Options()
    for name, spec in SPECS.items():
        yield f"option {name}: defaults to {getattr(defaults, name)!r}"
        for choice in spec.choices:
            yield f"option {name}: may be {choice}"
    keywords = [*SPECS, *(flag[2:].replace("-", "_") for flag, _ in _flags() if flag[1] == "-")]
    for keyword in dict.fromkeys(keywords):
        takers = [f.__name__ for f in (wheelfix.check, wheelfix.repair) if _takes(f, keyword)]
        for taker in takers:
            yield f"keyword {taker}: {keyword}"


def _takes(function, keyword):
    try:
        function([], **{keyword: None})
    except wheelfix.UsageError:
        return False
    return True


def rule_facts():
    for name in re.findall(r"(?m)^[a-z-]+", run("rules").stdout):
        yield f"rule {name}"


def schema_facts(schema):
    for name, definition in {"Report": schema, **schema["$defs"]}.items():
        for value in definition.get("enum", ()):
            yield f"json {name}: may be {value}"
        for field in definition.get("required", ()):
            yield f"json {name}.{field}: is required"
        for field, details in definition.get("properties", {}).items():
            yield f"json {name}.{field}: is {_json_type(details)}"
            for value in details.get("enum", ()):
                yield f"json {name}.{field}: may be {value}"


def _json_type(details):
    """In one piece, because a reader breaks on a type that is added, such as null."""
    if "$ref" in details:
        return details["$ref"].removeprefix("#/$defs/")
    if "anyOf" in details:
        return " or ".join(sorted(map(_json_type, details["anyOf"])))
    if "const" in details:
        return f"always {details['const']}"
    if "enum" in details:
        return "a choice"
    if details["type"] == "array":
        return f"array of {_json_type(details['items'])}"
    if isinstance(details["type"], list):
        return " or ".join(sorted(details["type"]))
    return details["type"]


def python_facts(public):
    for name, value in public.items():
        yield f"python {name}: is public"
        if inspect.isclass(value):
            for fact in _class_facts(value):
                yield f"python {name}: {fact}"
        elif callable(value):
            for fact in _parameter_facts(value):
                yield f"python {name}: {fact}"


def _class_facts(kind):
    for base in kind.__mro__[1:]:
        is_public = base.__module__ == "builtins" or base.__name__ in wheelfix.__all__
        if is_public and base is not object:
            yield f"is a kind of {base.__name__}"
    for name in _properties(kind):
        yield f"has the property {name}"
    if issubclass(kind, Enum):
        yield from _enum_facts(kind)
    elif issubclass(kind, Exception):
        yield from _parameter_facts(kind)
        for name in vars(kind("problem")):
            yield f"has the attribute {name}"
    elif dataclasses.is_dataclass(kind):
        if kind.__dataclass_params__.frozen:
            yield "is a frozen dataclass"
        yield from _parameter_facts(kind)
        for field in dataclasses.fields(kind):
            yield f"field {field.name} is {_python_type(field.type)}"


def _properties(kind):
    """Not by inspect.getmembers, from which an enumeration hides them."""
    for owner in kind.__mro__:
        for name, member in vars(owner).items():
            if type(member) is property and not name.startswith("_"):
                yield name


def _enum_facts(kind):
    for name, member in kind.__members__.items():
        yield f"{name} = {member.value}"
        for attribute in _properties(kind):
            yield f"{name}.{attribute} is {getattr(member, attribute)}"


def _parameter_facts(function):
    required = []
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.default is parameter.empty:
            required.append(parameter.name)
        else:
            yield f"{parameter.name} defaults to {parameter.default!r}"
        if parameter.kind is parameter.KEYWORD_ONLY:
            yield f"takes the keyword {parameter.name}"
        else:
            yield f"argument {position} is {parameter.name}"
    # In one piece, because a caller breaks on one that is added.
    yield f"requires {', '.join(required)}"


def _python_type(annotation):
    """Without the names of modules, which are private and may move."""
    text = annotation.__name__ if inspect.isclass(annotation) else str(annotation)
    return re.sub(r"(\w+\.)+", "", text)


if __name__ == "__main__":
    facts = dict.fromkeys([*released_facts(), *current_facts()])
    SNAPSHOT.write_text("".join(f"{fact}\n" for fact in facts))
