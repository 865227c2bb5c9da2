"""The files that go with plugins, data and preloaded libraries: copies, stand-ins and the hook."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from wheelfix.errors import UnfixableError
from wheelfix.model.binary import Linkage
from wheelfix.model.fixes import Fix, Preload, ShipFiles
from wheelfix.model.graph import Location
from wheelfix.model.package import Contents, Member
from wheelfix.model.plan import GeneratedFile
from wheelfix.model.sources import Hook
from wheelfix.planning.drafts import Drafts
from wheelfix.planning.generated import copy_of
from wheelfix.planning.stand_ins import empty_library, forwarder, stand_in
from wheelfix.resolving.context import Context


def shipped_files(
    drafts: Drafts, fixes: Sequence[Fix], systems_hooks: Mapping[str, Hook]
) -> Iterator[GeneratedFile]:
    context, hooks = drafts.context, dict(systems_hooks)
    for fix in fixes:
        if isinstance(fix, ShipFiles):
            yield from _data_and_aliases(drafts, fix)
            hook = Hook(settings=(fix.shipment.setting,))
        elif isinstance(fix, Preload):
            yield from _preloaders(drafts, fix)
            hook = Hook(loads=(context.preloader_path(fix.name),))
        else:
            continue
        for site in fix.sites:
            hooks[site] = hooks.get(site, Hook()).joined(hook)
    for site, hook in hooks.items():
        yield from _hook_files(context, site, hook)


def outdated_bytecode(contents: Contents, files: Sequence[GeneratedFile]) -> Iterator[str]:
    """Python may trust it without a look at the source that now has the hook."""
    for file in files:
        folder, name = posixpath.split(file.member.path)
        if file.amends and name.endswith(".py"):
            start = f"{folder}/__pycache__/{name.removesuffix('py')}"
            yield from (m.name for path, m in contents.members.items() if path.startswith(start))


def _data_and_aliases(drafts: Drafts, fix: ShipFiles) -> Iterator[GeneratedFile]:
    contents = drafts.context.contents
    for path, source in fix.shipment.data.items():
        mode = 0o755 if Path(source).stat().st_mode & 0o100 else 0o644
        yield copy_of(source, Member(contents.member_name(path), path, mode=mode))
    if not drafts.context.system.makes_stand_ins:
        return
    for path, plugin in fix.shipment.plugins.items():
        copy_path = drafts.placement.copy_path(plugin.binary, path)
        if path != copy_path:
            yield forwarder(drafts, path, copy_path, plugin.binary.image)


def _preloaders(drafts: Drafts, fix: Preload) -> Iterator[GeneratedFile]:
    """A library answers to a name only once it has been needed by that name, not by its path."""
    context, library = drafts.context, fix.library
    preloader = context.preloader_path(fix.name)
    if fix.search_path:
        linkage = Linkage(None, (fix.name,), (fix.search_path,))
        yield empty_library(drafts, preloader, linkage, library.image)
        return
    if library.location is Location.COPY:
        path = drafts.placement.copy_path(library, preloader)
    else:
        path = drafts.placement.final_path(library)
    if posixpath.basename(path) != fix.name:
        alias = f"{posixpath.dirname(preloader)}/{fix.name}"
        yield forwarder(drafts, alias, path, library.image)
        path = alias
    yield stand_in(drafts, preloader, None, path, library.image)


def _hook_files(context: Context, site: str, hook: Hook) -> Iterator[GeneratedFile]:
    contents = context.contents
    member = contents.members.get(site) or Member(contents.member_name(site), site)
    deeds = [f"sets {setting.variables[0]}" for setting in hook.settings]
    deeds += [f"adds {context.display(folder)}" for folder in hook.folders]
    deeds += [f"loads {posixpath.basename(path)}" for path in hook.loads]
    purpose = f"has an import hook that {', '.join(deeds)}"
    yield GeneratedFile(member, partial(_hooked, context, member, hook), purpose, amends=True)
    if site not in contents.members:
        path, module = site.removesuffix("py") + "pth", posixpath.basename(site).removesuffix(".py")
        line = f"import {module}\n".encode()
        starter = Member(contents.member_name(path), path)
        yield GeneratedFile(starter, lambda _: line, f"imports {module} when Python starts")


def _hooked(context: Context, member: Member, hook: Hook, source: bytes) -> bytes:
    from tokenize import TokenError

    from wheelfix.archives.wheel.hook import with_hook

    try:
        code, at_marker = context.system.hook_with_folders, context.options.custom_patch
        return with_hook(source, member.path, hook, code, at_marker)
    except (SyntaxError, ValueError, TokenError) as error:
        problem = f"needs an import hook, and does not start as Python source does: {error}"
        raise UnfixableError(problem, "Correct the file.", file=member.name) from None
