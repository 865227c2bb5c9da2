"""The wanted linkage of an ELF file."""

import posixpath
from dataclasses import replace

from wheelfix.errors import UnfixableError
from wheelfix.model.binary import Linkage, SearchKind
from wheelfix.planning.draft import Binding, Draft
from wheelfix.resolving.scene import Scene


def elf_renames(draft: Draft) -> dict[str, str]:
    return {
        binding.link.name: posixpath.basename(binding.path)
        for binding in draft.bindings
        if binding.direct and binding.path and not binding.link.opened
        if posixpath.basename(binding.path) != binding.link.name
    }


def elf_linkage(scene: Scene, draft: Draft) -> Linkage:
    old, renames = draft.module.image.linkage, elf_renames(draft)
    added = [binding.link.name for binding in draft.bindings if binding.link.added]
    needed = [
        renames.get(name, name) for name in (*added, *old.needed) if name not in draft.unlinked
    ]
    paths, kind = list(draft.search_paths), old.search_kind
    wanted = _wanted_entries(scene, draft)
    for entry, start in wanted:
        if ":" in entry or "$" in scene.loader.expand(entry, ""):
            problem = f"needs the search path {entry}, and a loader would misread its : or $"
            raise UnfixableError(problem, "Rename that directory.", file=draft.module.label)
        if _meaning(scene, start, entry) not in [_meaning(scene, start, path) for path in paths]:
            paths.append(entry)
            kind = scene.policy.search_kind
    for entry, _ in wanted:
        for binding in (binding for binding in draft.bindings if entry in binding.directories):
            _put_first(paths, binding)
    # Only DT_RPATH reaches the libraries that this one loads.
    if any(not binding.direct for binding in draft.bindings) or (old.search_paths and not paths):
        kind = SearchKind.RPATH
    return replace(
        old,
        name=draft.name,
        needed=tuple(needed),
        search_paths=tuple(paths),
        search_kind=kind,
        interpreter=draft.interpreter or old.interpreter,
        executable_stack=old.executable_stack and not draft.clears_stack,
    )


def _put_first(paths: list[str], binding: Binding) -> None:
    """Before the search path that leads to the library which this one replaces."""
    link = binding.link
    if (
        link.replaced
        and link.attempts
        and not link.attempts[-1][1]
        and (old := link.attempts[-1][0].entry) in paths
    ):
        later = paths[paths.index(old) + 1 :]
        for entry in (entry for entry in later if entry.rstrip("/") in binding.directories):
            paths.remove(entry)
            paths.insert(paths.index(old), entry)


def _wanted_entries(scene: Scene, draft: Draft) -> list[tuple[str, str]]:
    """The site's directories go in the order in which they were searched, so the same files win."""
    order = (*scene.added_paths, *scene.places.asked, *scene.places.environment)
    entries = [
        (entry, binding.start) for binding in draft.bindings for entry in binding.directories
    ]
    rank = {entry: place for place, entry in enumerate(dict.fromkeys(order))}
    entries.sort(key=lambda pair: (pair[0].startswith("/"), rank.get(pair[0], len(rank))))
    return [*entries, *draft.extra_paths]


def _meaning(scene: Scene, start: str, entry: str) -> str:
    """Two spellings of one directory mean the same, unless one passes through a missing one."""
    path = scene.relocated(scene.loader.expand(entry, start))
    climbs_back = "/.." in "/" + entry.partition("/")[2].lstrip("./")
    if climbs_back and scene.files.tree.resolve(path) is None:
        return entry
    return posixpath.normpath(path)
