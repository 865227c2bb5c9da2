"""Build the fixes that bundle a library's plugins or data, and make the library find them."""

from collections.abc import Iterator

from wheelfix.grouping import grouped
from wheelfix.model.closure import reachable
from wheelfix.model.fixes import Fix, Launch, Preload, Rename, Rewrite, ShipFiles
from wheelfix.model.graph import Graph, Location
from wheelfix.model.resources import Shipment
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.walk.unique_names import may_get_a_hash
from wheelfix.rules.shared.hook_sites import Sites, launchers_hook, site_for_source, sites_for


def shipping_fixes(context: Context, graph: Graph, shipment: Shipment, sites: Sites) -> list[Fix]:
    """Return the fixes that add a library's plugins or data to a wheel, and let it find them.

    An import hook, in the Python files of `sites`, sets the library's environment variable to their
    location. The fixes include the launchers, renames and preloads that this takes.
    """
    return [
        ShipFiles(shipment, sites.paths),
        *map(Launch, sites.launched),
        *_reader_fixes(context, graph, shipment),
        *_preloads(context, graph, shipment, sites),
    ]


def shipping_sites(context: Context, graph: Graph, shipment: Shipment) -> Sites:
    """Return the Python files that must hold the import hook for a library's plugins or data.

    The hook sets an environment variable, so it goes in the files that Python runs before any
    binary or source file reads that variable. Files whose hook already sets it are included.
    """
    contents, readers = context.contents, shipment.readers
    libraries = (*shipment.libraries, *readers.binaries) if shipment.libraries else ()
    sites = sites_for(context, graph, libraries)
    paths = {*sites.paths, *(site_for_source(contents, source) for source in readers.sources)}
    for site, hook in contents.hooks().items():
        if any(setting.variables == shipment.setting.variables for setting in hook.settings):
            paths.add(site)
    return sites._replace(paths=tuple(sorted(paths)))


def _reader_fixes(context: Context, graph: Graph, shipment: Shipment) -> Iterator[Fix]:
    """Yield the fixes for the package's binaries that read the shipment's environment variable.

    Each gets a Rewrite, which writes the variable's private name into it. The libraries among them,
    and the package's libraries that load them, also get a Rename if they can have a hashed name.
    They are then not loaded in place of another wheel's libraries of the same names.
    """
    readers = [each for each in shipment.readers.binaries if each.in_package]
    yield from map(Rewrite, readers)
    if not readers or not context.naming.hashes_copies:
        return
    links = grouped((k for k in graph.shipped_links if not k.opened), lambda link: link.intended)
    above = reachable(readers, lambda library: (link.user for link in links.get(library, ())))
    loaded_by_path = context.contents.hooked_libraries()
    for library in graph.shipped:
        if library not in above or library not in links or library.is_copy:
            continue
        if context.naming.original_names(library.file_name)[-1] != library.file_name:
            yield Rename(library, is_only_linked=library.path not in loaded_by_path)
        elif may_get_a_hash(context, library):
            yield Rename(library)


def _preloads(context: Context, graph: Graph, shipment: Shipment, sites: Sites) -> Iterator[Fix]:
    """Yield a Preload fix for each copied library that bundled plugins or data open by name.

    Nothing is yielded on a system without stub libraries.
    """
    if not context.system.supports_stub_libraries:
        return
    copies = {k.name: k.library for k in graph.shipped_links if k.leads_to(Location.COPY)}
    # The launchers' hook preloads nothing, since starting the program discards what Python loaded.
    paths = tuple(path for path in sites.paths if path != launchers_hook(context.contents))
    for name in shipment.opens:
        if library := copies.get(name):
            yield Preload(name, library, paths)
