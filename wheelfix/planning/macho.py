"""The wanted linkage of a Mach-O slice, in the first spelling that fits its header."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import product

from wheelfix.binaries.macho.linkage import missing_bytes
from wheelfix.loaders.dyld import RPATH, Dyld
from wheelfix.model.binary import Linkage, MachOImage
from wheelfix.model.graph import Origin
from wheelfix.planning.draft import Binding, Draft, NoRoomError


def macho_linkage(draft: Draft, dead_paths: Collection[str]) -> Linkage:
    image = draft.module.image
    assert isinstance(image, MachOImage)
    shortfalls = []
    names = dict.fromkeys((draft.name, image.linkage.name))
    for by_rpath, prune, name in product((None, False, True), (False, True), names):
        paths = [path for path in draft.search_paths if not (prune and path in dead_paths)]
        renames = {}
        for binding in draft.bindings:
            spelling, directories = _spell(binding, by_rpath)
            renames[binding.link.name] = spelling
            paths += directories
        linkage = replace(
            image.linkage,
            name=name,
            needed=_kept_distinct(image.linkage.needed, renames),
            search_paths=tuple(dict.fromkeys((*paths, *(entry for entry, _ in draft.extra_paths)))),
        )
        if not (missing := missing_bytes(image, linkage)):
            return linkage
        shortfalls.append(missing)
    raise NoRoomError(draft, min(shortfalls))


def _kept_distinct(needed: Sequence[str], renames: Mapping[str, str]) -> tuple[str, ...]:
    """Two names may lead to one library. Neither command can go, and dyld refuses equal ones."""
    spellings = {name: name for name in needed if renames.get(name, name) == name}
    for name in (name for name in needed if name not in spellings):
        spelling = renames[name]
        while spelling in spellings.values():
            spelling = spelling.replace("/", "/./", 1)
        spellings[name] = spelling
    return tuple(spellings[name] for name in needed)


def _spell(binding: Binding, by_rpath: bool | None) -> tuple[str, tuple[str, ...]]:
    """An install name for the library, and the search paths that this name needs."""
    link, file_name = binding.link, posixpath.basename(binding.path)
    if link.opened:
        return link.name, binding.directories
    if link.via:
        below = posixpath.relpath(binding.path, Dyld().expand(link.via[0], binding.start))
        return RPATH + (file_name if below.startswith("..") else below), binding.directories
    if by_rpath is None:
        is_copy = link.target is not None and link.target.origin is Origin.COPY
        by_rpath = link.name.startswith(RPATH) and not is_copy
    if binding.direct and not by_rpath:
        return f"{binding.directories[0]}/{file_name}", ()
    # A framework keeps its name, and the search path stops above it.
    inner = posixpath.dirname(link.name.removeprefix(RPATH))
    if link.name.startswith(RPATH) and inner and binding.path.endswith(f"/{inner}/{file_name}"):
        above = tuple(entry.removesuffix(f"/{inner}") for entry in binding.directories)
        if above != binding.directories:
            return f"{RPATH}{inner}/{file_name}", above
    return RPATH + file_name, binding.directories
