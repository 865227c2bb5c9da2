"""Libraries that should not be in the package: copies, and stand-ins for a driver."""

import posixpath
from collections.abc import Iterator

from wheelfix.model.binary import Format, Role
from wheelfix.model.fixes import Diagnosis, Symlink
from wheelfix.model.graph import Origin
from wheelfix.model.package import Kind
from wheelfix.names import listing, without_hashes
from wheelfix.resolving.analysis import Analysis
from wheelfix.resolving.places import is_stub_directory
from wheelfix.rules.base import error, error_if, grouped, note, warning

# The real libcuda has tens of megabytes, and its stub under a hundred kilobytes.
_STUB_BYTES = 1 << 20


def duplicate_libraries(analysis: Analysis) -> Iterator[Diagnosis]:
    scene = analysis.scene
    members = {m.path: m.member for m in scene.files.own if m.image.role is Role.LIBRARY}
    files = [member for member in members.values() if member.sha256 and not member.hard_link_to]
    for copies in grouped(files, lambda member: member.sha256).values():
        original = max(copies, key=lambda member: len(posixpath.basename(member.path)))
        others = [member for member in copies if member is not original]
        if not others:
            continue
        remedy, links = "Ship only the name that is needed.", []
        if scene.contents.kind is not Kind.WHEEL:
            remedy = "Pass --link-duplicates to make them symlinks."
            # dyld takes a library's directory from the end of a symlink, and glibc from its start.
            links = [
                Symlink(member.path, original.path)
                for member in others
                if scene.options.link_duplicates
                and (
                    scene.target.format is Format.ELF
                    or posixpath.dirname(member.path) == posixpath.dirname(original.path)
                )
            ]
        problem = f"has identical copies: {listing((member.name for member in others), 3)}"
        yield warning("duplicate-library", original.name, problem, remedy, *links, requested=True)


def driver_libraries(analysis: Analysis) -> Iterator[Diagnosis]:
    scene, graph = analysis.scene, analysis.graph
    used = {link.target for link in graph.links if link.module.shipped}
    for module in scene.files.own:
        names = (module.file_name, module.image.linkage.name or "")
        if not any(scene.is_driver(without_hashes(name)) for name in names):
            continue
        is_stub = is_stub_directory(posixpath.dirname(module.path))
        problem = "is a GPU driver library or a stub of one, and would hide the user's own"
        remedy = "Leave it out of the package, and link to the driver by its own name."
        if is_stub and module not in used:
            yield note("driver-library", module, "is a link-time stub, which nothing here loads")
        else:
            hit = module in used or scene.contents.kind is Kind.WHEEL
            yield error_if(hit)("driver-library", module, problem, remedy)
    for link in graph.links:
        target = link.target
        if not target or target.origin is not Origin.SITE or not link.module.shipped:
            continue
        if link.name.startswith("libcuda.") and target.member.size < _STUB_BYTES:
            problem = f"finds the link-time stub {target.label} before the real driver"
            remedy = "Move the stub out of that directory."
            yield error("driver-library", link.module, problem, remedy, subject=link.name)
