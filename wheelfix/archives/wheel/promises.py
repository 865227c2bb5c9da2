"""The file in .dist-info that records what a repair left outside the wheel on purpose."""

import json
from typing import Any

from wheelfix.errors import DamagedPackageError
from wheelfix.model.package import PREFIX, Promises

FILE_NAME = "wheelfix.json"
_SCHEMA = 1


def render_promises(promises: Promises) -> bytes:
    libraries = [
        {"path": path.removeprefix(f"{PREFIX}/"), "project": project or None}
        for path, project in sorted(promises.libraries.items())
    ]
    document = {
        "schema": _SCHEMA,
        "excluded": promises.excluded,
        "libraries": libraries,
        "search_paths": promises.search_paths,
        "policy": promises.policy,
        "sysroot": promises.sysroot,
        "interpreter": promises.interpreter,
    }
    return json.dumps(document, indent=2).encode() + b"\n"


def parse_promises(name: str, data: bytes) -> Promises:
    try:
        document = json.loads(data)
        if document["schema"] > _SCHEMA:
            raise DamagedPackageError(
                f"{name} has schema {document['schema']}, from a newer wheelfix",
                "Upgrade wheelfix.",
            )
        return Promises(
            excluded=tuple(map(_text, document.get("excluded", ()))),
            libraries={
                _installed(_text(library["path"])): _text(library.get("project") or "")
                for library in document.get("libraries", ())
            },
            search_paths=tuple(map(_text, document.get("search_paths", ()))),
            policy=_text(document.get("policy") or "") or None,
            sysroot=_text(document.get("sysroot") or "") or None,
            interpreter=_text(document.get("interpreter") or "") or None,
        )
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise DamagedPackageError(
            f"{name} cannot be read: {error}", "Repair the original wheel again."
        ) from None


def _installed(path: str) -> str:
    return path if path.startswith("/") else f"{PREFIX}/{path}"


def _text(value: Any) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise TypeError(f"{value!r} is not a name")
    return value
