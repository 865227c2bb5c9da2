"""Turn what a person wrote, in any of the places for it, into checked option values."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from wheelfix.errors import UsageError
from wheelfix.model.catalogue import require_rule
from wheelfix.names import suggest
from wheelfix.settings.options import SPECS, Spec

Values = dict[str, object]

_FORMS = {
    "local_version": (r"[A-Za-z0-9]+([-_.][A-Za-z0-9]+)*", "letters and digits, joined by dots"),
    "lib_sdir": (r"(?!.*\.\.)(?!/$)[^:$\\]+", "a folder name"),
    "require_target_macos_version": (r"\d+(\.\d+){0,2}", "a version such as 11.0"),
    "python": (r"\d\.?\d+(\.\d+)?", 'a version such as "3.11"'),
    "add_rpath": (
        r"(/|\$ORIGIN\b|\$\{ORIGIN\}|@loader_path\b)[^:]*",
        "one directory that starts with /, $ORIGIN or @loader_path",
    ),
    "plat": (
        r"auto|((many|musl)linux_\d{1,4}_\d{1,4}|manylinux(1|2010|2014)|linux)(_[a-z]\w+)?"
        r"|macosx_\d{1,4}_\d{1,4}_\w+",
        "a tag such as manylinux_2_28_x86_64, musllinux_1_2_aarch64 or linux_x86_64",
    ),
    "interpreter": (r"/.+", "an absolute path"),
    "report": (r"(?i).+\.(json|html|md)", "a file that ends in .json, .html or .md"),
}
_VARIABLES = {
    "AUDITWHEEL_PLAT": "plat",
    "AUDITWHEEL_PATCHER": "patcher",
    "AUDITWHEEL_ZIP_COMPRESSION_LEVEL": "zip_compression_level",
    "MACOSX_DEPLOYMENT_TARGET": "require_target_macos_version",
}


def _spellings() -> dict[str, tuple[Spec, bool]]:
    """Each key that names an option, and whether it negates it."""
    found = {}
    for spec in SPECS.values():
        found[spec.name.replace("_", "-")] = (spec, False)
        found |= {flag[2:]: (spec, False) for flag in spec.flags if flag.startswith("--")}
        if spec.default is True:
            found[f"no-{spec.flags[0][2:]}"] = (spec, True)
    return found


KEYS = _spellings()


def normalise_key(key: str) -> str:
    return key.replace("_", "-")


def check_values(given: Mapping[str, object], where: str = "", base: Path | None = None) -> Values:
    """`where` names the file for messages, and `base` is where its relative paths start."""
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
            values[spec.name] = tuple(_text(spec, item, label, base) for item in items)
        elif not spec.metavar:
            if not isinstance(value, bool):
                raise UsageError(f"{label} is {value!r}", "Write true or false, without quotes.")
            values[spec.name] = value != negated
        elif spec.bounds:
            values[spec.name] = whole_number(value, spec.bounds, label)
        else:
            values[spec.name] = _text(spec, value, label, base)
    return values


def values_from_environment(environ: Mapping[str, str]) -> Values:
    values: Values = {}
    for variable, name in _VARIABLES.items():
        if environ.get(variable):
            values |= check_values({name: environ[variable]}, f"{variable}: ")
    return values


def source_date_epoch(environ: Mapping[str, str]) -> int | None:
    text = environ.get("SOURCE_DATE_EPOCH")
    return whole_number(text, (0, 1 << 62), "SOURCE_DATE_EPOCH") if text else None


def whole_number(value: object, bounds: tuple[int, int], label: str) -> int:
    if isinstance(value, str) and re.fullmatch(r"\s*-?[0-9]{1,20}\s*", value):
        value = int(value)
    if type(value) is not int or not bounds[0] <= value <= bounds[1]:
        raise UsageError(
            f"{label} is {value!r}", f"Give a whole number from {bounds[0]} to {bounds[1]}."
        )
    return value


def _text(spec: Spec, value: object, label: str, base: Path | None) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or "\0" in text:
        raise UsageError(f"{label} is {value!r}", "Give text, in quotes.")
    if not text and spec.name not in ("ldpaths", "lib_path", "local_version"):
        raise UsageError(f"{label} is empty", f"Give it a {spec.metavar}, or leave it out.")
    if spec.choices and text not in spec.choices:
        raise UsageError(f"{label} is {text}", f"Choose from {', '.join(spec.choices)}.")
    if text and spec.name in _FORMS and not re.fullmatch(_FORMS[spec.name][0], text):
        raise UsageError(f"{label} is {text}", f"Give {_FORMS[spec.name][1]}.")
    if spec.name == "ignore":
        require_rule(text.partition(":")[0], f"{label}: ")
    if spec.name == "add_requirement":
        _require_requirement(text, label)
    names_file = spec.name in ("policy", "patchelf") and ("/" in text or text.endswith(".toml"))
    if base and (spec.is_path or names_file) and "://" not in text:
        return os.path.join(base, os.path.expanduser(text))
    return text


def _require_requirement(text: str, label: str) -> None:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        Requirement(text)
    except InvalidRequirement:
        valid = False
    else:
        valid = text.isprintable()
    if not valid:
        raise UsageError(f"{label} is {text}", "Give a requirement such as 'numpy>=2'.")


def laid_over(lower: Values, higher: Values) -> Values:
    """To name an output directory is also to say that the input is not to be replaced."""
    return lower | ({"in_place": False} if "wheel_dir" in higher else {}) | higher
