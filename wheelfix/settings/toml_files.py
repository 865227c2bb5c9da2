"""Read TOML as editors save it, and find [tool.wheelfix]."""

import codecs
from pathlib import Path
from typing import Any

from wheelfix.errors import UsageError
from wheelfix.settings.values import Values, check_values


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(_read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}", "Correct that line.") from None


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}", "Check the path.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path} is not UTF-8 at line {line}", "Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def values_from_pyproject(start: Path) -> Values:
    """The options in the nearest pyproject.toml at or above a directory."""
    for directory in (start, *start.parents):
        path = directory / "pyproject.toml"
        try:
            # A file that does not mention us is not ours to complain about.
            if b"wheelfix" not in path.read_bytes().replace(b"\0", b""):
                return {}
        except OSError:
            continue
        tools = read_toml(path).get("tool", {})
        table = tools.get("wheelfix", {}) if isinstance(tools, dict) else {}
        if not isinstance(table, dict):
            raise UsageError(f"{path}: tool.wheelfix is not a table", "Write [tool.wheelfix].")
        return check_values(table, f"{path}: ", Path() if directory == start else directory)
    return {}
