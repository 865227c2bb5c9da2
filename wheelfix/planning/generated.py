"""Generate the launcher scripts, unedited file copies and SBOM that a repair adds to a wheel."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from wheelfix.host.owners import Owner
from wheelfix.model.package import Contents, Member
from wheelfix.model.plan import GeneratedFile, Plan
from wheelfix.names import normalise_project
from wheelfix.version import __version__

SBOM_NAME = "sboms/wheelfix.cdx.json"
# Installers replace the line #!python with the path of the environment's Python.
_LAUNCHER = """\
#!python
import os
import signal
import sys
import sysconfig

PROGRAM = {program}
# sys.path covers --user and --target installations too.
roots = [*sys.path[1:], sysconfig.get_path("platlib")]
paths = [os.path.join(root, PROGRAM) for root in roots]
# Python ignores these signals and may set LC_CTYPE. The program must not inherit that.
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
if os.access("/proc/self/environ", os.R_OK):
    with open("/proc/self/environ", "rb") as file:
        given = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\\0"))
    os.environ.pop("LC_CTYPE", None)
    if b"LC_CTYPE" in given:
        os.environb[b"LC_CTYPE"] = given[b"LC_CTYPE"]
path = next(filter(os.path.exists, paths), paths[-1])
{hook}os.execv(path, sys.argv)
"""
_RUNS_THE_HOOK = """\
import runpy

runpy.run_path(path[: -len(PROGRAM)] + {hook!a})
"""


def launcher(script: Member, program: str, hook: str = "") -> GeneratedFile:
    """Return the Python script that replaces a command in bin/ and execs the moved program.

    If `hook` is given, the script runs that file first. `program` and `hook` are paths relative to
    site-packages.
    """
    text = _LAUNCHER.format(program=ascii(program), hook=hook and _RUNS_THE_HOOK.format(hook=hook))
    member = replace(script, binary=None)
    return GeneratedFile(member, lambda _: text.encode(), purpose=f"starts {program}")


def copy_of(source: str, member: Member) -> GeneratedFile:
    """Return a file to add to the package as `member`, with the bytes of the file `source`."""
    sized = replace(member, size=os.path.getsize(source))
    return GeneratedFile(sized, lambda _: Path(source).read_bytes(), source=source)


def with_sbom(plan: Plan, contents: Contents, owners: Mapping[str, Owner]) -> Plan:
    """Return the plan with an SBOM added that lists the files it copies into a wheel, if any.

    `owners` maps the path of each copied file to the system package, such as a .deb, that owns it.
    """
    if not plan.copies or not contents.info_directory:
        return plan
    copies = {name: owners.get(source) for name, source in plan.copies.items()}
    render = partial(sbom, contents.project, plan.revision.version or contents.version, copies)
    path = f"{contents.site_packages}/{contents.info_directory}/{SBOM_NAME}"
    file = GeneratedFile(contents.existing_or_new_member(path), render, amends=True)
    return plan._replace(files=(*plan.files, file))


def sbom(project: str, version: str, copies: Mapping[str, Owner | None], *earlier: bytes) -> bytes:
    """Return a CycloneDX document of the files copied into a wheel, merged with `earlier` ones.

    `copies` maps each copy's name in the wheel to the system package that it came from, or None.
    """
    wheel = f"pkg:pypi/{normalise_project(project)}@{quote(version, safe='')}"
    components = {
        component["bom-ref"]: component for old in earlier for component in _components(old)
    }
    components |= {name: _component(name, owner) for name, owner in copies.items()}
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
    """Return the components of an existing SBOM, or none if it cannot be parsed."""
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        return [c for c in json.loads(document)["components"] if isinstance(c["bom-ref"], str)]
    return ()


def _component(name: str, owner: Owner | None) -> dict[str, Any]:
    identity = {"name": name.rpartition("/")[2]}
    if owner:
        identity = {"name": owner.name, "version": owner.version, "purl": owner.url}
    return {"type": "library", "bom-ref": name, **identity}
