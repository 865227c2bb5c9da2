"""Turn the fixes for each Mach-O slice into load commands that fit in its header."""

import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import product
from pathlib import Path

from wheelfix.errors import UnfixableError
from wheelfix.formats.macho.flaws import Flaw
from wheelfix.formats.macho.image import macho
from wheelfix.formats.macho.linkage import missing_bytes
from wheelfix.model.binary import Linkage
from wheelfix.model.graph import Link, Location
from wheelfix.model.plan import Edit, Plan
from wheelfix.planning.draft import Binding, Draft
from wheelfix.planning.drafts import Drafts
from wheelfix.planning.editor import Editor
from wheelfix.planning.placement import Placement
from wheelfix.planning.relinker import Relinker
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared.reachability import is_from_a_project
from wheelfix.systems.apple.dyld import RPATH, Dyld
from wheelfix.systems.apple.editor import MachOEdit, MachOEditor


class _Style(Enum):
    """How to spell a needed library: as it is now, by a path, or by @rpath. Tried in this order."""

    AS_BEFORE = auto()
    BY_PATH = auto()
    BY_RPATH = auto()


class _NoRoomError(UnfixableError):
    def __init__(self, draft: Draft, missing: int) -> None:
        super().__init__(
            f"has no room in its header for its new load commands: {missing} more bytes are needed",
            "Link it again with -Wl,-headerpad_max_install_names.",
            file=draft.binary.label,
        )
        self.draft = draft


class MachORelinker(Relinker):
    """Works out each Mach-O slice's new install names and rpaths, so that they fit its header."""

    def relink(self, drafts: Drafts) -> Plan:
        refusals: dict[str, list[_NoRoomError]] = {}
        while True:
            try:
                return Plan(tuple(_edits(drafts)), expectations=drafts.expectations())
            except _NoRoomError as refusal:
                earlier = refusals.setdefault(refusal.file, [])
                earlier.append(refusal)
                if not _bring_copies_nearer(drafts.placement, refusal.draft, len(earlier)):
                    raise earlier[0] from None
                drafts = drafts.redone()

    def editor(self, context: Context, edits: Sequence[Edit], scratch: Path) -> Editor:
        return MachOEditor()


def _bring_copies_nearer(placement: Placement, draft: Draft, attempt: int) -> bool:
    """Shorten the paths from a binary to its copied libraries, so that they fit in its header.

    `attempt` counts the tries for this file, from 1. Each puts the copies beside the binary, under
    shorter names than the try before. Return False if no copy may be renamed, or if the shortest
    names have been tried.
    """
    libraries = filter(None, (binding.link.library for binding in draft.bindings))
    copies = [b for b in libraries if b.is_copy and not placement.keeps_name(b)]
    is_shared = placement.is_in_a_shared_folder(draft.path)
    if is_shared:
        placement.name_copies_for_this_project()
    for copy in copies:
        short = placement.fingerprint(copy)[:4]
        names = [f"{short}.dylib", short]
        if not is_shared:
            names.insert(0, copy.file_name)
        if attempt > len(names):
            return False
        placement.prefer(copy, f"{posixpath.dirname(draft.path)}/{names[attempt - 1]}")
    return bool(copies)


def _edits(drafts: Drafts) -> Iterator[Edit]:
    for slices in drafts.by_file():
        wanted = {draft.binary.image.arch: _linkage(drafts, draft) for draft in slices}
        is_unchanged = all(d.binary.image.linkage == wanted[d.binary.image.arch] for d in slices)
        if not is_unchanged or any(draft.is_written for draft in slices):
            yield MachOEdit(slices[0].binary, drafts.member_for(slices[0]), wanted, strip=False)


def _linkage(drafts: Drafts, draft: Draft) -> Linkage:
    """Return the slice's new install name, needed names and rpaths, spelt so that they fit.

    Each naming style is tried, with and without the unused rpaths. Raise _NoRoomError if the header
    has room for none.
    """
    image = macho(draft.binary)
    names = [None if Flaw.NAMED_BUNDLE in image.flaws else image.linkage.name]
    if draft.is_renamed and names[0] and not drafts.placement.keeps_install_name(draft.binary):
        # Nothing else asks for this install name, so dyld never takes the file for another.
        names.insert(0, f"/DLC/{drafts.context.display(draft.path)}")
    shortfalls = []
    for style, dropped, name in product(_Style, ((), _unused_rpaths(drafts, draft)), names):
        linkage = replace(_styled(drafts, draft, style, dropped), name=name)
        if not (missing := missing_bytes(image, linkage)):
            return linkage
        shortfalls.append(missing)
    raise _NoRoomError(draft, min(shortfalls))


def _styled(drafts: Drafts, draft: Draft, style: _Style, dropped: Collection[str]) -> Linkage:
    """Return the slice's install names and rpaths in one `_Style`, without the `dropped` rpaths."""
    old, placement = draft.binary.image.linkage, drafts.placement
    paths = [path for path in draft.search_paths if path not in dropped]
    renames = {}
    for binding in draft.bindings:
        # A moved library is named by its path, so that dyld cannot mistake it for a loaded library
        # with the same @rpath name.
        is_private = binding.link.library is not None and placement.is_moved(binding.link.library)
        own_style = _Style.BY_PATH if is_private and style is _Style.AS_BEFORE else style
        if is_from_a_project(drafts.context, binding.link):
            own_style = _style_for_a_project(drafts.context, binding.link, style)
        renames[binding.link.name], directories = _install_name(binding, own_style)
        paths += directories
    paths += (entry for entry, _ in draft.extra_paths)
    needed = _kept_distinct(old.needed, renames)
    if Flaw.LINKED_TWICE in macho(draft.binary).flaws:
        needed = _without_repeats(needed)
    return replace(old, needed=needed, search_paths=tuple(dict.fromkeys(paths)))


def _style_for_a_project(context: Context, link: Link, style: _Style) -> _Style:
    """Return how to spell another project's library, when `style` is being tried.

    If that project is in another site-packages, only an @rpath name matches the library that has
    been loaded from there. A wheel that imports the project first must not lose that match.
    """
    from wheelfix.rules.shared import project_libraries

    assert link.library
    if not (link.library.image.linkage.name or RPATH).startswith(RPATH):
        return style
    around = project_libraries.package_around(context, link.library)
    packages = (*project_libraries.packages_loading(context, link), *filter(None, [around]))
    comes_first = project_libraries.is_imported_first(context, link.requester.root.binary, packages)
    works_already = comes_first and link.name.startswith(RPATH)
    return _Style.BY_RPATH if works_already or style is _Style.AS_BEFORE else style


def _unused_rpaths(drafts: Drafts, draft: Draft) -> list[str]:
    """Return the rpaths that find no needed library, and so may be dropped to make room.

    An rpath counts as used if the user asked for it, or if dlopen or another package may need it.
    """
    context, binary = drafts.context, draft.binary
    if not context.traits.may_rename_libraries:
        return []  # its rpaths may find something once other packages are installed
    used = drafts.graph.search_paths_in_use.get(binary, ())

    def may_be_for_dlopen(entry: str) -> bool:
        directory = context.loader.expand(entry, binary.directory)
        return not binary.is_copy and context.tree.is_directory(directory)

    unused = (e for e in draft.search_paths if e not in used and not context.asked_for(e))
    return [entry for entry in unused if not may_be_for_dlopen(entry)]


def _kept_distinct(needed: Sequence[str], renames: Mapping[str, str]) -> tuple[str, ...]:
    """Apply the renames to the needed names, inserting "/./" where two would become equal.

    Two old names may lead to one library. Neither load command can be removed, since symbols refer
    to libraries by position, and dyld refuses a name that is given twice.
    """
    spellings = {name: name for name in needed if renames.get(name, name) == name}
    taken = set(spellings)
    for name in needed:
        if name in spellings:
            continue
        spelling = renames[name]
        while spelling in taken:
            spelling = spelling.replace("/", "/./", 1)
        spellings[name] = spelling
        taken.add(spelling)
    return tuple(spellings[name] for name in needed)


def _without_repeats(needed: Sequence[str]) -> tuple[str, ...]:
    """Return the needed names, with "./" put into each repeat so that all of them differ."""
    spellings: list[str] = []
    for name in needed:
        while name in spellings:
            directory, slash, file_name = name.rpartition("/")
            name = f"{directory}{slash}./{file_name}"
        spellings.append(name)
    return tuple(spellings)


def _install_name(binding: Binding, style: _Style) -> tuple[str, tuple[str, ...]]:
    """Return the LC_LOAD_DYLIB name for the binding's library, and the rpaths that it needs."""
    link, file_name = binding.link, posixpath.basename(binding.path)
    if link.opened:
        return link.name, binding.directories
    if link.via:
        below = posixpath.relpath(binding.path, Dyld().expand(link.via[0], binding.start))
        return RPATH + (file_name if below.startswith("..") else below), binding.directories
    if style is _Style.AS_BEFORE:
        had_rpath = link.name.startswith(RPATH) and not link.leads_to(Location.COPY)
        style = _Style.BY_RPATH if had_rpath else _Style.BY_PATH
    if binding.direct and style is _Style.BY_PATH:
        return f"{binding.directories[0]}/{file_name}", ()
    return _by_rpath(binding, file_name)


def _by_rpath(binding: Binding, file_name: str) -> tuple[str, tuple[str, ...]]:
    """Return the library's @rpath name, and the search paths that this name needs.

    A framework keeps its folders in the name, so its search path stops above them.
    """
    name = binding.link.name
    inner = posixpath.dirname(name.removeprefix(RPATH))
    if not name.startswith(RPATH):
        inner = posixpath.dirname(Dyld().spellings_in_a_directory(name)[0])
    if inner and binding.path.endswith(f"/{inner}/{file_name}"):
        above = tuple(entry.removesuffix(f"/{inner}") for entry in binding.directories)
        if above != binding.directories:
            return f"{RPATH}{inner}/{file_name}", above
    return RPATH + file_name, binding.directories
