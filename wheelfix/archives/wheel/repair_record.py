"""The file in .dist-info that records what a repair left outside the wheel on purpose."""

import json
from typing import Any

from wheelfix.errors import DamagedPackageError
from wheelfix.model.package import PREFIX, RepairRecord

FILE_NAME = "wheelfix.json"
_SCHEMA = 1


def render_repair_record(record: RepairRecord) -> bytes:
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
    return json.dumps(document, indent=2).encode() + b"\n"


def parse_repair_record(name: str, data: bytes) -> RepairRecord:
    try:
        document = json.loads(data)
        if document["schema"] > _SCHEMA:
            raise DamagedPackageError(
                f"{name} has schema {document['schema']}, from a newer wheelfix",
                "Upgrade wheelfix.",
            )
        return RepairRecord(
            excluded=tuple(map(_text, document.get("excluded", ()))),
            libraries={
                _installed(_text(library["path"])): _text(library.get("project") or "")
                for library in document.get("libraries", ())
            },
            search_paths=tuple(map(_text, document.get("search_paths", ()))),
            policy=_text(document.get("policy") or "") or None,
            sysroot=_absolute(document.get("sysroot")),
            interpreter=_absolute(document.get("interpreter")),
            optional={
                _text(part["path"]): tuple(map(_text, part["lacks"]))
                for part in document.get("optional", ())
            },
            unverified=tuple(map(_text, document.get("unverified", ()))),
        )
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise DamagedPackageError(
            f"{name} cannot be read: {error}", "Repair the original wheel again."
        ) from None


def _installed(path: str) -> str:
    return path if path.startswith("/") else f"{PREFIX}/{path}"


def _absolute(value: Any) -> str | None:
    """No repair writes any other, which would start in the working directory."""
    return value if _text(value or "").startswith("/") else None


def _text(value: Any) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise TypeError(f"{value!r} is not a name")
    value.encode("utf-8", "surrogateescape")  # JSON can spell what no path can
    return value
