"""Plan the copied files, stub libraries and import hooks for plugins, data and ctypes calls."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from wheelfix.model.binary import Linkage
from wheelfix.model.fixes import FindInProject, Fix, Launch, Preload, Redirect, RenewHook, ShipFiles
from wheelfix.model.package import Contents, Member
from wheelfix.model.plan import Edit, GeneratedFile
from wheelfix.model.resources import Shipment
from wheelfix.model.sources import Hook
from wheelfix.names import family
from wheelfix.planning.drafts import Drafts
from wheelfix.planning.generated import copy_of
from wheelfix.planning.placement import Placement
from wheelfix.planning.stub_libraries import empty_library, forwarder, stub_for


def shipped_files(
    drafts: Drafts, fixes: Sequence[Fix], systems_hooks: Mapping[str, Hook]
) -> Iterator[GeneratedFile]:
    """Yield the data files, stub libraries and import hook files that the fixes add or edit.

    `systems_hooks` maps a Python file's path to the import hook that the relinker wants there, such
    as one that adds DLL folders on Windows.
    """
    context, hooks = drafts.context, dict(systems_hooks)
    renames: dict[str, dict[str, str]] = {}
    # Redirects come first. The last file yielded for a path wins, and a Preload's stub must replace
    # a Redirect's stub of the same name.
    for redirect in (fix for fix in fixes if isinstance(fix, Redirect)):
        yield from _redirect_files(drafts, redirect)
        hook = _redirect_hook(drafts, redirect)
        hooks[redirect.site] = hooks.get(redirect.site, Hook()).joined(hook)
    for fix in fixes:
        if isinstance(fix, ShipFiles):
            yield from _data_and_aliases(drafts, fix)
            hook = _setting_hook(fix.shipment)
            for source in fix.shipment.readers.sources:
                renames.setdefault(source.path, {}).update(fix.shipment.setting.renames)
        elif isinstance(fix, Preload):
            yield from _preloaders(drafts, fix)
            hook = Hook(loads=(context.preloader_path(fix.name),))
        elif isinstance(fix, FindInProject):
            hook = Hook(loads=fix.paths if fix.always else (), provided=fix.paths)
        elif isinstance(fix, RenewHook):
            hook = Hook()
        else:
            continue
        for site in fix.sites:
            hooks[site] = hooks.get(site, Hook()).joined(hook)
    if hooks:
        from wheelfix.planning.hook_files import hook_files

        launched = [fix.program for fix in fixes if isinstance(fix, Launch)]
        yield from hook_files(context, hooks, renames, launched)


def with_overwrites(contents: Contents, placement: Placement, edit: Edit) -> Edit:
    """Return the edit, extended to overwrite library and environment variable names in strings.

    The new names are private to this wheel. Variables are not renamed in a binary for which no
    import hook can set them.
    """
    by_arch = placement.overwrites.get(edit.source.path, {})
    found = [each for arch in edit.wanted for each in by_arch.get(arch, ())]
    if not contents.can_be_hooked(edit.member):
        found = [each for each in found if each.kind != "variable"]
    return replace(edit, overwrites=tuple(sorted(found))) if found else edit


def outdated_bytecode(contents: Contents, files: Sequence[GeneratedFile]) -> Iterator[str]:
    """Yield the names of the package's .pyc files whose sources are edited in `files`.

    A repair removes them, since Python might use them without checking the source.
    """
    for file in files:
        folder, name = posixpath.split(file.member.path)
        if file.amends and name.endswith(".py"):
            start = f"{folder}/__pycache__/{name.removesuffix('py')}"
            yield from (m.name for path, m in contents.members.items() if path.startswith(start))


def _setting_hook(shipment: Shipment) -> Hook:
    """Return the import hook that points an environment variable at bundled plugins or data.

    The hook also gets the name stems of the libraries that read the variable. It uses them to
    ignore a value that another package has set for its own copy of such a library.
    """
    setting = shipment.setting
    readers = (shipment.libraries or shipment.readers.binaries) if setting.renames else ()
    stems = {family(each.file_name) for each in readers if each.is_library}
    starts = sorted((setting.variables[0], stem + end) for stem in stems for end in "-.")
    return Hook(settings=(setting,), readers=tuple(starts))


def _data_and_aliases(drafts: Drafts, fix: ShipFiles) -> Iterator[GeneratedFile]:
    """Yield the data files to copy in, and a stub library for each further name of a plugin.

    Such a stub stands in for a symlink. There are none on a system without stub libraries.
    """
    contents = drafts.context.contents
    for path, source in fix.shipment.data.items():
        mode = 0o755 if Path(source).stat().st_mode & 0o100 else 0o644
        yield copy_of(source, Member(contents.member_name(path), path, mode=mode))
    if not drafts.context.system.supports_stub_libraries:
        return
    for path, plugin in fix.shipment.plugins.items():
        copy_path = drafts.placement.copy_path(plugin.binary, path)
        if path != copy_path:
            yield forwarder(drafts, path, copy_path, plugin.binary.image)


def _redirect_hook(drafts: Drafts, fix: Redirect) -> Hook:
    """Return the import hook that sends the package's ctypes and cffi calls to its library."""
    context, library = drafts.context, fix.library.binary
    names = {fix.name, posixpath.basename(fix.library.path), library.image.linkage.name or fix.name}
    # The hook falls back on the preloader stub, which still leads to the library after a later
    # repair has swapped the bundled one for the site's.
    loads = (context.preloader_path(fix.name),) if context.system.supports_stub_libraries else ()
    paths = (drafts.placement.path_of(library), *loads)
    return Hook(loads=loads, redirects=tuple((name, paths) for name in sorted(names)))


def _redirect_files(drafts: Drafts, fix: Redirect) -> Iterator[GeneratedFile]:
    """Yield the stub libraries for a library that the import hook redirects ctypes calls to.

    The hook loads one of them, which loads the library. If the library is copied in under a hashed
    name, a second stub has its original name. A system without stub libraries gets neither.
    """
    context, library = drafts.context, fix.library.binary
    if not context.system.supports_stub_libraries:
        return
    path = drafts.placement.path_of(library)
    yield forwarder(drafts, context.preloader_path(fix.name), path, library.image)
    included = f"{posixpath.dirname(path)}/{posixpath.basename(fix.library.path)}"
    if library.is_copy and included != path:
        yield forwarder(drafts, included, path, library.image)


def _preloaders(drafts: Drafts, fix: Preload) -> Iterator[GeneratedFile]:
    """Yield the stub libraries that the import hook loads so that dlopen finds `fix.name`.

    Loading the library by its path would not register it with the loader under that name. So the
    hook loads a stub that has the name as a dependency.
    """
    context, library = drafts.context, fix.library
    preloader = context.preloader_path(fix.name)
    if fix.search_path:
        linkage = Linkage(None, (fix.name,), (fix.search_path,))
        yield empty_library(drafts, preloader, linkage, library.image)
        return
    path = drafts.placement.path_of(library)
    if posixpath.basename(path) != fix.name:
        alias = f"{posixpath.dirname(preloader)}/{fix.name}"
        yield forwarder(drafts, alias, path, library.image)
        path = alias
    yield stub_for(drafts, preloader, None, path, library.image)
