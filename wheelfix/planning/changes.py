"""List the changes that a plan makes, each with its old and new value, for the report."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from wheelfix.host.owners import Owner
from wheelfix.model.package import Contents, Revision
from wheelfix.model.plan import Edit, GeneratedFile, Plan
from wheelfix.model.report import Change
from wheelfix.names import listing


def list_changes(contents: Contents, plan: Plan, owners: Mapping[str, Owner]) -> Iterator[Change]:
    """Yield a Change, with its old and new value, for each thing that a plan alters.

    `owners` maps the path of each copied file to the system package, such as a .deb, that owns it.
    """
    for edit in plan.edits:
        yield from _edit_changes(edit, owners.get(edit.source.path))
    for file in plan.files:
        yield from _file_changes(contents, file, owners.get(file.source))
    for link in plan.revision.links:
        old = "a copy" if link.path in contents.members else None
        yield Change(link.name, "symlink", old, link.link)
    for name in sorted(plan.revision.executables):
        yield Change(name, "mode", "not executable", "executable")
    moved = {edit.source.label for edit in plan.edits}
    for name in (*sorted(plan.revision.removed - moved), *contents.signatures):
        yield Change(name, "remove", name, None)
    yield from _metadata_changes(contents, plan.revision)
    if plan.rewrites_metadata and contents.layout_fault:
        yield Change(None, "metadata", f"a zip file that {contents.layout_fault}", "a plain one")
    if plan.rewrites_metadata and contents.stale:
        yield Change(None, "metadata", "a stale list of files", "a true one")


def _file_changes(contents: Contents, file: GeneratedFile, owner: Owner | None) -> Iterator[Change]:
    name = file.member.name
    if file.source:
        yield Change(name, "copy", file.source, name, owner=str(owner) if owner else None)
    elif file.purpose:
        is_amended = file.amends and file.member.path in contents.members
        yield Change(name, "hook" if is_amended else "create", None, file.purpose)


def _metadata_changes(contents: Contents, revision: Revision) -> Iterator[Change]:
    if revision.platforms:
        yield Change(None, "tag", ".".join(contents.platforms), ".".join(revision.platforms))
    if revision.interpreters:
        old_tags, new_tags = listing(contents.interpreters), listing(revision.interpreters)
        yield Change(None, "metadata", f"the tag {old_tags}", new_tags)
    if revision.version:
        yield Change(None, "version", contents.version, revision.version)
    if revision.requirements is not None:
        old, new = contents.requirements, revision.requirements
        yield from (Change(None, "requirement", r, None) for r in old if r not in new)
        yield from (Change(None, "requirement", None, r) for r in new if r not in old)
    if record := revision.record:
        stated = contents.record.cpu_baselines
        if replace(record, cpu_baselines=stated) != contents.record:
            yield Change(None, "metadata", None, "a record of what stays outside the wheel")
        for level in (level for level in record.cpu_baselines if level not in stated):
            yield Change(None, "metadata", None, f"a record of the CPU baseline {level}")


def _edit_changes(edit: Edit, owner: Owner | None) -> Iterator[Change]:
    source, file = edit.source, edit.member.name
    if source.member.real_path:  # the edited file takes the place of a symlink
        yield Change(file, "copy", source.member.real_path, file)
    is_new_member = source.label != file and not edit.member.binary
    if source.is_copy:
        yield Change(file, "copy", source.label, file, owner=str(owner) if owner else None)
    elif edit.is_a_second_copy:
        yield Change(file, "copy", source.label, file)
    elif is_new_member and source.path != edit.member.path:
        yield Change(file, "move", source.label, file)
    yield from dict.fromkeys(Change(file, o.kind, o.old, o.new) for o in edit.overwrites)
    if edit.strip:
        yield Change(file, "strip", "symbols", None)
    for image in edit.images:
        arch = image.arch if len(source.images) > 1 else None
        for kind, old, new in edit.differences(image):
            yield Change(file, kind, old, new, arch)
