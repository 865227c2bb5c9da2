"""Make the ctypes and cffi calls in a wheel's Python source get the wheel's own library.

With a redirect, the import hook gives the library to the package's own calls. Where it cannot see
those calls, it preloads the library under its usual name for the whole process.
"""

from collections.abc import Iterator

from wheelfix.model.fixes import Fix, Preload, Redirect, Rename
from wheelfix.model.graph import Graph, Loaded, SharedObject
from wheelfix.model.package import Member
from wheelfix.model.sources import Hook, NameSource
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.dlopen.python_calls import Opening, file_name, library_calls
from wheelfix.resolving.walk.unique_names import may_get_a_hash
from wheelfix.rules.shared.hook_sites import site_for_source


def opening_fixes(context: Context, graph: Graph, opening: Opening) -> list[Fix]:
    """Return the fixes that make a ctypes or cffi call get the wheel's library.

    Normally these are Redirects, perhaps with a Rename of the library. If the import hook cannot
    redirect the call, the only fix is a Preload, or there is none on a system without stub
    libraries.
    """
    name, library = opening.name, opening.library.binary
    site = site_for_source(context.contents, opening.source)
    if why_not_redirected(context, graph, opening):
        return [Preload(name, library, (site,))] if context.system.supports_stub_libraries else []
    # The hook redirects cffi by replacing its FFI class, so it must also run before each source
    # file that creates an FFI object.
    makers = (site_for_source(context.contents, each) for each in context.cffi_use.ffi_makers)
    fixes: list[Fix] = [Redirect(name, opening.library, each) for each in sorted({site, *makers})]
    may_rename = library.in_package and context.system.supports_stub_libraries
    if may_rename and may_get_a_hash(context, library):
        fixes.append(Rename(library))
    return fixes


def why_not_redirected(context: Context, graph: Graph, opening: Opening) -> str:
    """Return why the import hook cannot redirect a ctypes or cffi call, as a clause; "" if it can.

    It cannot if native code, such as a compiled cffi module, may dlopen the library's plain name.
    """
    if context.cffi_use.has_a_compiled_dlopen:
        return "it calls a dlopen that no hook can wrap, such as a compiled cffi module's"
    if context.loader.dlopen_uses_callers_paths or not context.system.supports_stub_libraries:
        return ""
    # A dlopen that ignores the caller's search paths, as musl's does, finds the library only if it
    # is already loaded under that name.
    for binary in graph.shipped:
        may_compute_it = binary.image.calls_dlopen and not binary.is_library
        if may_compute_it or context.dlopen_names.may_name(binary, opening.name):
            return f"{binary.file_name} may open it by that name too"
    return ""


def is_hooked(context: Context, opening: Opening) -> bool:
    """Does the wheel already have an import hook that redirects or preloads this call's library?"""
    contents, name = context.contents, opening.name
    if not (hook := contents.hooks().get(site_for_source(contents, opening.source))):
        return False
    return name in dict(hook.redirects) or context.preloader_path(name) in hook.loads


def preloaded_openings(context: Context, graph: Graph) -> Iterator[Opening]:
    """Yield the ctypes and cffi calls that an existing import hook serves only by preloading.

    Only libraries in the wheel are covered. Unlike one that the hook redirects the call to, a
    preloaded library takes its name for the whole process.
    """
    contents = context.contents
    hooks = contents.hooks()
    if not any(hook.loads for hook in hooks.values()):
        return
    for source in contents.sources:
        hook = hooks.get(site_for_source(contents, source), Hook())
        for name in _names_opened(context, source, hook):
            preloader = context.preloader_path(name)
            if preloader in hook.loads and name not in dict(hook.redirects):
                library = _preloaded_library(graph, preloader)
                if library and library.in_package:
                    yield Opening(source, name, Loaded(library))


def _names_opened(context: Context, source: Member, hook: Hook) -> list[str]:
    """Return the file names of the libraries that a source file may open with ctypes or cffi.

    If the file computes a name at run time, add those that the import hook `hook` preloads, other
    than the ones that it preloads for shipped plugins or data.
    """
    assert source.python
    names = [file_name(context, call) for call in library_calls(context, source)]
    if any(call.name_source is NameSource.COMPUTED for call in source.python.calls):
        families = context.policy.libraries.families_with_places()
        for_shipped_files = {name for family in families for name in family.opens}
        loaded = (path.removeprefix(context.preloader_path("")) for path in hook.loads)
        names += (name for name in loaded if name not in for_shipped_files)
    return list(dict.fromkeys(names))


def _preloaded_library(graph: Graph, preloader: str) -> SharedObject | None:
    """Return the library that the stub library at the path `preloader` exists to load, or None.

    That is the first one that exports any symbol, since stubs export none.
    """
    groups = (group for group in graph.groups if group.entry.path == preloader)
    return next((each for group in groups for each in group.scope if each.image.exports), None)
