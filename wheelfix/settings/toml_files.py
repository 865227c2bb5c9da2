"""Read TOML files in the encodings that editors save, and find [tool.wheelfix]."""

import codecs
from pathlib import Path
from typing import Any

from wheelfix.errors import UsageError, reraise_shortage
from wheelfix.host.source import read_file, read_if_readable
from wheelfix.settings.values import Values, check_values

_DEEPEST = 100


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file. Raise UsageError if it is unreadable, invalid or nested too deeply."""
    import tomllib

    try:
        document = tomllib.loads(_read_text(path))
        _require_shallow(document, _DEEPEST)
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}", "Correct that line.") from None
    except RecursionError:
        problem = f"{path} is nested more than {_DEEPEST} levels deep"
        raise UsageError(problem, "Correct it: no setting needs that.") from None
    return document


def _require_shallow(value: object, levels: int) -> None:
    """Raise RecursionError if a value is nested more than `levels` deep.

    Dotted keys can nest to any depth without the parser noticing.
    """
    if isinstance(value, dict | list):
        if not levels:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _require_shallow(item, levels - 1)


def _read_text(path: Path) -> str:
    try:
        data = read_file(path)
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        reraise_shortage(error)
        raise UsageError(f"{path} cannot be read: {error.strerror}", "Check the path.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path} is not UTF-8 at line {line}", "Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def values_from_pyproject(start: Path) -> Values:
    """Return the options in [tool.wheelfix] of the nearest pyproject.toml at or above `start`."""
    for directory in (start, *start.parents):
        path = directory / "pyproject.toml"
        data = read_if_readable(path)
        if data is None:
            continue
        # A file that does not mention wheelfix is not parsed, so its syntax errors do not matter.
        if b"wheelfix" not in data.replace(b"\0", b""):
            return {}
        tools = read_toml(path).get("tool", {})
        table = tools.get("wheelfix", {}) if isinstance(tools, dict) else {}
        if not isinstance(table, dict):
            raise UsageError(f"{path}: tool.wheelfix is not a table", "Write [tool.wheelfix].")
        return check_values(table, f"{path}: ", Path() if directory == start else directory)
    return {}
