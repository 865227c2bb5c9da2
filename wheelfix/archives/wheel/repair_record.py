"""The file in .dist-info that records what a repair left outside the wheel on purpose."""

import json
from typing import Any

from wheelfix.errors import DamagedPackageError
from wheelfix.model.package import PREFIX, RepairRecord

FILE_NAME = "wheelfix.json"
_SCHEMA = 1


def render_repair_record(record: RepairRecord) -> bytes:
    """Return the bytes of wheelfix.json, which tells a later run what stays outside the wheel."""
    libraries = [
        {"path": path.removeprefix(f"{PREFIX}/"), "project": project or None}
        for path, project in sorted(record.libraries.items())
    ]
    document: dict[str, object] = {
        "schema": _SCHEMA,
        "excluded": record.excluded,
        "libraries": libraries,
        "search_paths": record.search_paths,
        "policy": record.policy,
        "sysroot": record.sysroot,
        "interpreter": record.interpreter,
    }
    if record.optional:
        parts = sorted(record.optional.items())
        document["optional"] = [{"path": path, "lacks": lacks} for path, lacks in parts]
    if record.unverified:
        document["unverified"] = record.unverified
    if record.indirect:
        document["indirect"] = record.indirect
    if record.cpu_baselines:
        document["cpu_baselines"] = record.cpu_baselines
    return json.dumps(document, indent=2).encode() + b"\n"


def parse_repair_record(name: str, data: bytes) -> RepairRecord:
    """Parse wheelfix.json, or raise DamagedPackageError. `name` is the file's name for errors."""
    try:
        document = json.loads(data)
        if document["schema"] > _SCHEMA:
            raise DamagedPackageError(
                f"{name} has schema {document['schema']}, from a newer wheelfix",
                "Upgrade wheelfix.",
            )
        return RepairRecord(
            excluded=tuple(map(_checked_name, document.get("excluded", ()))),
            libraries={
                _installed_path(_checked_name(library["path"])): _checked_name(
                    library.get("project") or ""
                )
                for library in document.get("libraries", ())
            },
            search_paths=tuple(map(_checked_name, document.get("search_paths", ()))),
            policy=_checked_name(document.get("policy") or "") or None,
            sysroot=_absolute_or_none(document.get("sysroot")),
            interpreter=_absolute_or_none(document.get("interpreter")),
            optional={
                _checked_name(part["path"]): tuple(map(_checked_name, part["lacks"]))
                for part in document.get("optional", ())
            },
            unverified=tuple(map(_checked_name, document.get("unverified", ()))),
            indirect=tuple(map(_checked_name, document.get("indirect", ()))),
            cpu_baselines=tuple(map(_checked_name, document.get("cpu_baselines", ()))),
        )
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise DamagedPackageError(
            f"{name} cannot be read: {error}", "Repair the original wheel again."
        ) from None


def _installed_path(path: str) -> str:
    return path if path.startswith("/") else f"{PREFIX}/{path}"


def _absolute_or_none(value: Any) -> str | None:
    """Return a path from wheelfix.json if it is absolute, and otherwise None.

    No repair writes a relative path, which would depend on the working directory.
    """
    return value if _checked_name(value or "").startswith("/") else None


def _checked_name(value: Any) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise TypeError(f"{value!r} is not a name")
    value.encode("utf-8", "surrogateescape")  # raises for a surrogate that no path can hold
    return value
