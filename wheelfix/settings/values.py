"""Check and normalise option values from the command line, the API, TOML and the environment."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelfix.errors import UsageError
from wheelfix.host.paths import slashed
from wheelfix.names import requirement_name, suggest
from wheelfix.settings.options import SPECS, Spec
from wheelfix.settings.rule_names import require_rule

Values = dict[str, object]
EXPLICIT = "explicit"  # the key that holds the names of the options from the command line or call


def _spellings() -> dict[str, tuple[Spec, bool]]:
    """Map each name that an option goes by, such as "out-dir", to (its Spec, is negated).

    A negated name is the "no-" form of a switch that is on by default.
    """
    found = {}
    for spec in SPECS.values():
        found[spec.name.replace("_", "-")] = (spec, False)
        found |= {flag[2:]: (spec, False) for flag in spec.flags if flag.startswith("--")}
        if spec.default is True:
            found |= {f"no-{flag[2:]}": (spec, True) for flag in spec.flags}
    return found


KEYS = _spellings()


def normalise_key(key: str) -> str:
    """Return a setting's key with hyphens in place of underscores."""
    return key.replace("_", "-")


def check_values(given: Mapping[str, object], where: str = "", base: Path | None = None) -> Values:
    """Validate option values, and return them keyed by their field names in Options.

    A key may be any of an option's long flags, with hyphens or underscores. `where` starts each
    error message, and relative paths are joined to `base`.
    """
    values: Values = {}
    for key, value in given.items():
        if normalise_key(key) not in KEYS:
            raise UsageError(f"{where}unknown option {key}", suggest(normalise_key(key), KEYS))
        spec, negated = KEYS[normalise_key(key)]
        label = f"{where}{key}" if where else spec.flags[0]
        if value is None:
            continue
        if spec.name in values:
            raise UsageError(f"{label} is set twice, under two spellings", "Keep one.")
        if spec.repeats:
            items = value if isinstance(value, list | tuple) else [value]
            values[spec.name] = texts = tuple(_text(spec, item, label, base) for item in items)
            if spec.name in ("update_requirement", "rename_requirement"):
                _require_one_for_each_project(texts, label)
        elif not spec.metavar:
            if not isinstance(value, bool):
                raise UsageError(f"{label} is {value!r}", "Write true or false, without quotes.")
            values[spec.name] = value != negated
        elif spec.bounds:
            values[spec.name] = whole_number(value, spec.bounds, label)
        else:
            values[spec.name] = _text(spec, value, label, base)
    return values


def explicit_values(given: Mapping[str, object]) -> Values:
    """Validate the options of the command line or an API call, and return them by field name.

    The result also maps the key EXPLICIT to the names of these options, since, unlike options from
    a file or an environment variable, they are surely meant for this run's inputs. If `given` has
    --local-version, --label-pure-wheels defaults to true.
    """
    values = check_values(given)
    values[EXPLICIT] = frozenset(values)
    if values.get("local_version"):
        values.setdefault("label_pure_wheels", True)
    return values


def values_from_environment(environ: Mapping[str, str]) -> Values:
    """Return the options that environment variables set, such as AUDITWHEEL_PLAT."""
    values: Values = {}
    for spec in SPECS.values():
        if spec.variable and environ.get(spec.variable):
            values |= check_values({spec.name: environ[spec.variable]}, f"{spec.variable}: ")
    return values


def source_date_epoch(environ: Mapping[str, str]) -> int | None:
    """Return SOURCE_DATE_EPOCH as a number, or None if it is not set."""
    text = environ.get("SOURCE_DATE_EPOCH")
    if text and re.fullmatch("-[0-9]+", text):
        return 0  # no archive can hold an earlier date
    return whole_number(text, (0, 1 << 62), "SOURCE_DATE_EPOCH") if text else None


def whole_number(value: object, bounds: tuple[int, int], label: str) -> int:
    """Return an int, or a string of digits, as an int within `bounds`, or raise UsageError."""
    if isinstance(value, str) and re.fullmatch(r"\s*-?[0-9]{1,20}\s*", value):
        value = int(value)
    if type(value) is not int or not bounds[0] <= value <= bounds[1]:
        raise UsageError(
            f"{label} is {value!r}", f"Give a whole number from {bounds[0]} to {bounds[1]}."
        )
    return value


def _text(spec: Spec, value: object, label: str, base: Path | None) -> str:
    """Validate one text value of an option, and return it, joined to `base` if it is a path.

    `base` is the folder of the TOML file that set it, or None. `label` names it in error messages.
    """
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or "\0" in text:
        raise UsageError(f"{label} is {value!r}", "Give text, in quotes.")
    _require_valid(spec, text, label)
    if base and spec.name == "ship":
        variable, path = split_shipment(text, base)
        return f"{variable}={path}" if variable else path
    if base and _is_path(spec, text):
        return os.path.join(base, os.path.expanduser(text))
    return os.path.expanduser(text) if spec.name == "wheel_dir" else text  # as delocate does


def _require_valid(spec: Spec, text: str, label: str) -> None:
    if not text:
        if spec.may_be_empty:
            return
        raise UsageError(f"{label} is empty", f"Give it a {spec.metavar}, or leave it out.")
    if spec.choices and text not in spec.choices:
        raise UsageError(f"{label} is {text}", f"Choose from {', '.join(spec.choices)}.")
    if spec.form and not re.fullmatch(spec.form.pattern, text):
        raise UsageError(f"{label} is {text}", f"Give {spec.form.description}.")
    if spec.name == "ignore":
        require_rule(text.partition(":")[0], f"{label}: ")
    if spec.name in ("add_requirement", "update_requirement"):
        _require_requirement(text, label, may_have_marker=spec.name == "add_requirement")


def split_shipment(text: str, base: Path | str = "") -> tuple[str, str]:
    """Split --ship's "[VARIABLE=]PATH" into the variable or "", and the absolute path."""
    named = re.fullmatch(r"(?s)([A-Za-z_][A-Za-z0-9_]*)=(.*)", text)
    variable, path = named.groups() if named else ("", text)
    return variable, slashed(os.path.abspath(os.path.join(base, os.path.expanduser(path))))


def _is_path(spec: Spec, text: str) -> bool:
    names_file = spec.may_be_path and ("/" in slashed(text) or text.endswith(".toml"))
    return (spec.is_path or names_file) and "://" not in text


def _require_requirement(text: str, label: str, may_have_marker: bool) -> None:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if not requirement or not text.isprintable():
        raise UsageError(f"{label} is {text}", "Give a requirement such as 'numpy>=2'.")
    if requirement.marker and not may_have_marker:
        remedy = "Leave out the marker, since the wheel's own stays. --add-requirement sets one."
        raise UsageError(f"{label} is {text}", remedy)


def _require_one_for_each_project(texts: Sequence[str], label: str) -> None:
    seen: dict[str, str] = {}
    for text in texts:
        if (earlier := seen.setdefault(requirement_name(text), text)) != text:
            raise UsageError(f"{label} has both {earlier} and {text}", "Give one for each project.")


def laid_over(lower: Values, higher: Values) -> Values:
    """Merge two sets of option values, with `higher` winning.

    A --wheel-dir in `higher` cancels an --in-place in `lower`, and --no-strip cancels the options
    that imply --strip.
    """
    if higher.get("strip") is False:
        lower = {key: lower[key] for key in lower if key not in ("strip_level", "debug_dir")}
    return lower | ({"in_place": False} if "wheel_dir" in higher else {}) | higher
