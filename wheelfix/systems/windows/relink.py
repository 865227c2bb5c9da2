"""Turn the fixes for PE files into renamed imports, new files and import hooks."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from wheelfix.errors import UnfixableError
from wheelfix.formats.pe.edit import Changes
from wheelfix.formats.pe.image import pe
from wheelfix.model.graph import Link, Location, SharedObject
from wheelfix.model.package import Member
from wheelfix.model.plan import Edit, GeneratedFile, Plan
from wheelfix.names import matches_any
from wheelfix.planning.drafts import Drafts
from wheelfix.planning.editor import Editor
from wheelfix.planning.generated import copy_of
from wheelfix.planning.relinker import Relinker
from wheelfix.resolving.context.context import Context
from wheelfix.systems.windows.deployment import Deployment, beside
from wheelfix.systems.windows.editor import PeEdit, PeEditor
from wheelfix.systems.windows.fixes import ClearLoadFlags


class PeRelinker(Relinker):
    """Works out a Windows repair: renamed DLLs in import tables, new files and import hooks."""

    def relink(self, drafts: Drafts) -> Plan:
        context, placement = drafts.context, drafts.placement
        bindings = (binding for draft in drafts for binding in draft.bindings)
        links = [binding.link for binding in bindings if binding.direct and not binding.link.opened]
        deployment = _name_and_deploy(drafts, links)
        changes = _changes(drafts, links)
        for binary, additions in deployment.additions.items():
            changes[binary] = changes.get(binary, Changes())._replace(additions=additions)
        edits, rewritten = [], {draft.binary for draft in drafts if draft.is_written}
        for binary in context.files.own:
            if placement.is_moved(binary):
                member = beside(binary, placement.name_of(binary))
                stays = binary in placement.forwarded
                edits.append(PeEdit.of(binary, member, changes.get(binary, Changes()), stays))
            elif binary in changes or binary in rewritten:
                edits.append(PeEdit.of(binary, binary.member, changes.get(binary, Changes())))
        sidecars: dict[str, GeneratedFile] = {}
        for _, (library, member) in sorted(deployment.new_files.items()):
            edits.append(PeEdit.of(library, member, changes.get(library, Changes()), True))
            sidecars |= {file.member.path: file for file in _sidecars(context, library, member)}
        return Plan(tuple(edits), tuple(sidecars.values()), hooks=deployment.hooks)

    def editor(self, context: Context, edits: Sequence[Edit], scratch: Path) -> Editor:
        return PeEditor()


def _name_and_deploy(drafts: Drafts, links: list[Link]) -> Deployment:
    """Decide which copied DLLs keep their names, and return the Deployment that places them all."""
    placement = drafts.placement
    for link in links:
        if link.provider and link.leads_to(Location.COPY) and _keeps_its_name(drafts.context, link):
            placement.keep_name(link.provider.binary, posixpath.basename(link.provider.path))
    deployment = Deployment(drafts)
    if any(placement.is_in_a_shared_folder(new.path) for _, new in deployment.new_files.values()):
        placement.name_copies_for_this_project()
        return Deployment(drafts)
    return deployment


def _keeps_its_name(context: Context, link: Link) -> bool:
    options, user = context.options, link.user
    if options.no_mangle_all or matches_any(link.name, options.no_mangle):
        return True
    is_own_dll = user.in_package and user.is_library
    if is_own_dll and options.ignore_existing and not options.with_mangle:
        return True
    return bool(_why_not_renamable(link))


def _why_not_renamable(link: Link) -> str:
    image = pe(link.user)
    if image.is_hybrid:
        return "is an ARM64X or ARM64EC file, which cannot be edited"
    # A forward's DLL name must lie inside the export directory, which has no room for a longer one.
    is_forwarded_to = any(target.library == link.name for target in image.forwards.values())
    return "forwards exports to it" if is_forwarded_to else ""


def _changes(drafts: Drafts, links: list[Link]) -> dict[SharedObject, Changes]:
    changes = {
        draft.binary: Changes(clears_load_flags=True)
        for draft in drafts
        if any(isinstance(fix, ClearLoadFlags) for fix in draft.system_fixes)
    }
    for link in links:
        if not link.library:
            continue
        image, wanted = pe(link.user), changes.get(link.user, Changes())
        name = drafts.placement.name_of(link.library)
        if name.lower() != link.name:
            _require_renamable(link, name)
            wanted = wanted._replace(renames={**wanted.renames, link.name: name})
        if image.load_flags and link.name not in image.deferred and not image.is_hybrid:
            wanted = wanted._replace(clears_load_flags=True)
        if wanted != Changes():
            changes[link.user] = wanted
    return changes


def _require_renamable(link: Link, name: str) -> None:
    reason = _why_not_renamable(link)
    if not name.isascii():
        reason = "could spell that name only in the code page of the user's machine"
    if reason:
        problem = f"would have to load {link.name} as {name}, and {reason}"
        raise UnfixableError(problem, "Rename the DLL, and link again.", file=link.user.label)


def _sidecars(context: Context, library: SharedObject, member: Member) -> Iterator[GeneratedFile]:
    """Yield the .pdb and .lib files that the options ask to copy along with a DLL.

    They keep their names, since a debugger looks for symbols under the name that the linker gave.
    """
    options = context.options
    wanted = {".pdb": options.include_symbols, ".lib": options.include_imports}
    for suffix in filter(wanted.get, wanted) if library.is_copy else ():
        source = context.files.as_spelt_on_disk(posixpath.splitext(library.path)[0] + suffix)
        if os.path.isfile(source):
            name = posixpath.basename(source)
            path = posixpath.join(posixpath.dirname(member.path), name)
            named = posixpath.join(posixpath.dirname(member.name), name)
            yield copy_of(source, replace(member, name=named, path=path, mode=0o644))
