"""Plan the edits that give source files an import hook or a private variable name."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from tokenize import TokenError

from wheelfix.archives.wheel.hook import Extras, with_hook
from wheelfix.archives.wheel.python_variables import with_variables_renamed
from wheelfix.errors import UnfixableError
from wheelfix.model.graph import SharedObject
from wheelfix.model.package import Contents, Member
from wheelfix.model.plan import GeneratedFile
from wheelfix.model.sources import WHOLE_FOLDER, Hook
from wheelfix.names import listing
from wheelfix.planning.entry_points import EntryPoint, entry_points_file
from wheelfix.planning.pyinstaller import collector, pyinstaller_entry_point, pyinstaller_files
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared.hook_sites import importable, launchers_hook, start_up_module


def hook_files(
    context: Context,
    hooks: Mapping[str, Hook],
    renames: Mapping[str, Mapping[str, str]],
    launched: Iterable[SharedObject],
) -> Iterator[GeneratedFile]:
    """Yield the Python files edited to hold an import hook or to read a renamed variable.

    The .pth, PyInstaller and entry point files that they need follow. Both mappings are keyed by a
    source file's path. `renames` maps the environment variables in that file's own code to their
    private names. `launched` are the wheel's commands that must run the hook before they start.
    """
    contents = context.contents
    earlier, start_up = contents.hooks(), start_up_module(contents)
    wanted = {site: earlier.get(site, Hook()).joined(hook) for site, hook in hooks.items()}
    for path in sorted({*hooks, *renames}):
        member = contents.existing_or_new_member(path)
        render = partial(_edited, context, member, wanted.get(path), renames.get(path, {}))
        purpose = _purpose(context, hooks.get(path), renames.get(path, {}))
        yield GeneratedFile(member, render, purpose, amends=True)
    module = contents.module_name(start_up)
    if start_up in hooks and start_up not in contents.members:
        path, line = start_up.removesuffix("py") + "pth", f"import {module}\n".encode()
        starter = Member(contents.member_name(path), path)
        yield GeneratedFile(starter, lambda _: line, f"imports {module} when Python starts")
    if any(hook.settings for hook in wanted.values()):
        settings = [each for hook in (earlier | wanted).values() for each in hook.settings]
        served = _top_level_modules(contents) if start_up in {*hooks, *earlier} else []
        yield from pyinstaller_files(contents, settings, module, served)
        entries = [pyinstaller_entry_point(contents), *_commands(context, launched)]
        yield entry_points_file(contents, entries)


def _commands(context: Context, programs: Iterable[SharedObject]) -> Iterator[EntryPoint]:
    """Yield a console or GUI script entry that takes over the command of a renamed program.

    On Windows, tool.exe becomes tool.real.exe, and the entry `tool` runs the import hook and starts
    it.
    """
    contents = context.contents
    function = f"{contents.module_name(launchers_hook(contents))}:main"
    for program in programs:
        if context.naming.launched_name(program.file_name) != program.file_name:
            group = "gui_scripts" if program.image.is_windowed else "console_scripts"
            yield EntryPoint(group, posixpath.splitext(program.file_name)[0], function)


def _purpose(context: Context, hook: Hook | None, renames: Mapping[str, str]) -> str:
    """Return the report's words for a source file's edit, such as "has an import hook that ..."."""
    purposes = [f"reads {public} as {private}" for public, private in renames.items()]
    if hook is not None:
        actions = [f"sets {each.variables[0]} for this wheel" for each in hook.settings]
        actions += [f"adds {context.display(folder)}" for folder in hook.folders]
        actions += [f"loads {posixpath.basename(path)}" for path in hook.loads]
        actions += [f"gives this wheel its own {name}" for name, _ in hook.redirects]
        if hook.provided:
            every = map(posixpath.basename, hook.provided)
            names = listing((name for name in every if name != WHOLE_FOLDER), 2)
            actions.append(f"finds {names} in another project, wherever that is installed")
        purposes.append(f"has an import hook that {', '.join(actions) or 'is up to date'}")
    return " and ".join(purposes)


def _top_level_modules(contents: Contents) -> list[str]:
    """Return the names of the top-level packages and modules that hold the wheel's binaries."""
    paths = filter(contents.in_site_packages, contents.binary_paths)
    return sorted({contents.top_level(path).partition(".")[0] for path in paths})


def _edited(
    context: Context, member: Member, hook: Hook | None, renames: Mapping[str, str], source: bytes
) -> bytes:
    """Return a Python file's bytes with the import hook added and `renames` applied.

    `renames` maps environment variables to their private names. Raises UnfixableError if the hook
    cannot be inserted because the source does not parse.
    """
    contents, system = context.contents, context.system
    source = with_variables_renamed(source, renames)
    if hook is None:
        return source
    if member.path == launchers_hook(contents):
        source = system.entry_point_launcher.encode()
    firsts = {member.path, *(path for path, _ in importable(contents))} if hook.redirects else ()
    extras = Extras(
        system.hook_after_settings,
        system.hook_with_folders,
        collector(contents),
        sorted(path.removesuffix("/__init__.py") for path in firsts),
        contents.calls_dlopen,
        system.hook_with_provided,
    )
    try:
        return with_hook(source, member.path, hook, extras, context.options.custom_patch)
    except (SyntaxError, ValueError, TokenError) as error:
        problem = f"needs an import hook, and does not start as Python source does: {error}"
        raise UnfixableError(problem, "Correct the file.", file=member.name) from None
