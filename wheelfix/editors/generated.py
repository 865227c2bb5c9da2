"""The text files that a repair adds to a wheel."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from wheelfix.model.package import Member
from wheelfix.names import normalise_project
from wheelfix.platforms.owners import Owner
from wheelfix.version import __version__

SBOM_NAME = "sboms/wheelfix.cdx.json"


def launcher(program: str) -> bytes:
    """Stands in bin/ for a program that moved to site-packages. Installers fill in #!python."""
    return (
        "#!python\n"
        "import os\nimport sys\nimport sysconfig\n\n"
        f"PROGRAM = {program!a}\n"
        "# sys.path covers --user and --target installations too.\n"
        'roots = [sysconfig.get_path("platlib"), *sys.path[1:]]\n'
        "paths = [os.path.join(root, PROGRAM) for root in roots]\n"
        "os.execv(next(filter(os.path.exists, paths), paths[0]), sys.argv)\n"
    ).encode()


def sbom(
    project: str, version: str, copies: Mapping[Member, Owner | None], *earlier: bytes
) -> bytes:
    """A CycloneDX list of the copied libraries, after those that an earlier repair listed."""
    wheel = f"pkg:pypi/{normalise_project(project)}@{quote(version, safe='')}"
    components = {
        component["bom-ref"]: component for old in earlier for component in _components(old)
    }
    components |= {member.name: _component(member, owner) for member, owner in copies.items()}
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.4",
        "version": 1,
        "metadata": {
            "tools": [{"name": "wheelfix", "version": __version__}],
            "component": {
                "type": "library",
                "bom-ref": wheel,
                "name": project,
                "version": version,
                "purl": wheel,
            },
        },
        "components": list(components.values()),
        "dependencies": [{"ref": wheel, "dependsOn": list(components)}],
    }
    return json.dumps(document, indent=2).encode() + b"\n"


def _components(document: bytes) -> Sequence[dict[str, Any]]:
    with suppress(ValueError, KeyError, TypeError):
        return [c for c in json.loads(document)["components"] if isinstance(c["bom-ref"], str)]
    return ()


def _component(member: Member, owner: Owner | None) -> dict[str, Any]:
    identity = {"name": member.name.rpartition("/")[2]}
    if owner:
        identity = {"name": owner.name, "version": owner.version, "purl": owner.url}
    return {"type": "library", "bom-ref": member.name, **identity}
