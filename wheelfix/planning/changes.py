"""Describe a plan: each edit with its old and new value, and what users should know of it."""

from collections.abc import Iterator, Mapping

from wheelfix.binaries.elf.pages import Damage, worst_damage
from wheelfix.model.binary import ElfImage, Image, Linkage, MachOImage, Signature
from wheelfix.model.graph import Origin
from wheelfix.model.package import Contents
from wheelfix.model.plan import Edit, Plan
from wheelfix.model.report import Change, Finding, Severity
from wheelfix.settings.policy import Policy


def list_changes(
    contents: Contents, plan: Plan, policy: Policy, owners: Mapping[str, str]
) -> Iterator[Change]:
    revision = plan.revision
    for edit in plan.edits:
        yield from _edit_changes(edit, policy, owners)
    for forwarder in plan.forwarders:
        yield Change(forwarder.member.name, "create", None, f"loads {forwarder.linkage.needed[0]}")
    for launcher, program in plan.launchers.items():
        yield Change(launcher.name, "create", None, f"starts {program}")
    for link in revision.links:
        yield Change(
            link.name, "symlink", "a copy" if link.path in contents.members else None, link.link
        )
    moved = {edit.source.label for edit in plan.edits}
    for name in (*sorted(revision.removed - moved), *contents.signatures):
        yield Change(name, "remove", name, None)
    if revision.platforms:
        yield Change(None, "tag", ".".join(contents.platforms), ".".join(revision.platforms))
    if revision.version:
        yield Change(None, "version", contents.version, revision.version)
    if (requirements := revision.requirements) is not None:
        old = contents.requirements
        yield from (Change(None, "requirement", r, None) for r in old if r not in requirements)
        yield from (Change(None, "requirement", None, r) for r in requirements if r not in old)
    if revision.promises:
        yield Change(None, "metadata", None, "a record of what stays outside the wheel")
    if plan.rewrites_metadata:
        yield Change(None, "metadata", "a stale list of files", "a true one")


def _edit_changes(edit: Edit, policy: Policy, owners: Mapping[str, str]) -> Iterator[Change]:
    source, file = edit.source, edit.member.name
    if source.origin is Origin.COPY:
        yield Change(file, "copy", source.label, file, owner=owners.get(source.path))
    elif source.path != edit.member.path and source.label != file and not edit.member.binary:
        yield Change(file, "move", source.label, file)
    if edit.strip:
        yield Change(file, "strip", "symbols", None)
    images = source.binary.images
    for image in (image for image in images if image.arch in edit.wanted):
        arch = image.arch if len(images) > 1 else None
        differences = (
            *_linkage_changes(image, edit.wanted[image.arch], edit.renames),
            *_side_effects(image, policy),
        )
        yield from (Change(file, kind, old, new, arch) for kind, old, new in differences)


def _linkage_changes(
    image: Image, new: Linkage, renames: Mapping[str, str]
) -> Iterator[tuple[str, str | None, str | None]]:
    old = image.linkage
    if old.name != new.name:
        yield "name", old.name, new.name
    if isinstance(image, MachOImage):
        renames = {a: b for a, b in zip(old.needed, new.needed, strict=True) if a != b}
    renames = {name: renames[name] for name in old.needed if name in renames}
    yield from (("needed", name, renamed) for name, renamed in renames.items())
    yield from (("needed", n, None) for n in old.needed if n not in (*new.needed, *renames))
    yield from (
        ("needed", None, n) for n in new.needed if n not in (*old.needed, *renames.values())
    )
    if (old.search_paths, old.search_kind) != (new.search_paths, new.search_kind):
        yield "search-path", _search_path(image, old), _search_path(image, new)
    if old.interpreter != new.interpreter:
        yield "interpreter", old.interpreter, new.interpreter
    if old.executable_stack != new.executable_stack:
        yield "executable-stack", "executable", "not executable"


def _search_path(image: Image, linkage: Linkage) -> str | None:
    tag = "LC_RPATH" if isinstance(image, MachOImage) else linkage.search_kind.upper()
    return f"{tag} {':'.join(linkage.search_paths)}" if linkage.search_paths else None


def _side_effects(image: Image, policy: Policy) -> Iterator[tuple[str, str, str]]:
    page = policy.page_sizes.get(image.arch)
    if isinstance(image, ElfImage) and page:
        if worst_damage(image.segments, page) not in (Damage.NONE, Damage.LINKED_FOR_SMALL_PAGES):
            yield "alignment", "misaligned", f"{page // 1024}K pages"
    elif isinstance(image, MachOImage) and (
        image.signature is not Signature.NONE or "arm64" in image.arch
    ):
        yield "signature", image.signature.value, Signature.AD_HOC.value


def consequences(contents: Contents, plan: Plan, added_paths: tuple[str, ...]) -> Iterator[Finding]:
    """Warnings about the repair itself."""
    for name in contents.signatures:
        problem = "is a signature that the repair invalidates, so it is dropped"
        yield Finding("stale-metadata", Severity.WARNING, name, problem, "Sign the result again.")
    recorded = plan.revision.promises or contents.promises
    given = {*recorded.search_paths} - {*contents.promises.search_paths}
    for edit in plan.edits:
        images = [image for image in edit.source.binary.images if image.arch in edit.wanted]
        given |= {
            e
            for i in images
            for e in edit.wanted[i.arch].search_paths
            if e not in i.linkage.search_paths
        }
        if any(isinstance(i, MachOImage) and i.signature is Signature.IDENTITY for i in images):
            problem = "had a Developer ID signature, which an ad hoc one replaces"
            remedy = "Sign it again before notarising it, or if a hardened program loads it."
            yield Finding("code-signature", Severity.WARNING, edit.member.name, problem, remedy)
    for entry in (entry for entry in added_paths if entry in given):
        problem = f"now depends on the directory {entry}, and loads only where its libraries are"
        yield Finding("external-library", Severity.WARNING, None, problem, subject=entry)
