"""Turn the fixes for each ELF file into its new SONAME, DT_NEEDED entries and search paths."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from wheelfix.errors import UnfixableError
from wheelfix.formats.elf.edit import ElfEdit, is_relinked
from wheelfix.formats.elf.flaws import Flaw
from wheelfix.formats.elf.image import ElfImage, ElfLinkage, SearchKind, elf
from wheelfix.formats.elf.layout import SMALLEST_PAGE
from wheelfix.formats.elf.tiny import tiny_library
from wheelfix.model.binary import Image, Linkage
from wheelfix.model.plan import Edit, GeneratedFile, Plan
from wheelfix.planning.draft import Binding, Draft, relative_entry
from wheelfix.planning.drafts import Drafts
from wheelfix.planning.editor import Editor
from wheelfix.planning.relinker import Relinker
from wheelfix.planning.stub_libraries import forwarder
from wheelfix.resolving.context.context import Context
from wheelfix.systems.elf.fixes import AddNeeded, ClearStack, Mend, Rebind, SetInterpreter
from wheelfix.systems.elf.loader import ElfLoader


class ElfRelinker(Relinker):
    """Works out each ELF file's new SONAME, DT_NEEDED and search paths from the repair's fixes."""

    def relink(self, drafts: Drafts) -> Plan:
        context = drafts.context
        level = context.options.strips
        drafts.include(
            binary for binary in context.files.own if elf(binary).has_any_to_strip(level)
        )
        edits = []
        for (draft,) in drafts.by_file():
            image, renames = elf(draft.binary), _renames(drafts, draft)
            wanted = _linkage(drafts, draft, renames)
            strip = image.has_any_to_strip(level)
            mends = frozenset(fix.flaw for fix in draft.system_fixes if isinstance(fix, Mend))
            rebindings = (fix.rebinding for fix in draft.system_fixes if isinstance(fix, Rebind))
            rebinding = next(rebindings, None)
            if Flaw.STATIC_WITH_SEARCH_PATH in mends:
                wanted = replace(wanted, search_paths=(), search_kind=SearchKind.RPATH)
            else:
                _require_editable(image, wanted, draft.binary.label)
            if strip or mends or rebinding or draft.is_written or wanted != image.linkage:
                member, page = drafts.member_for(draft), _page(context, image)
                linkages = {image.arch: wanted}
                edit = ElfEdit(draft.binary, member, linkages, strip, renames, page, mends)
                edits.append(replace(edit, rebinding=rebinding))
        forwarders = {file.member.path: file for file in _forwarders(drafts)}
        return Plan(tuple(edits), tuple(forwarders.values()), drafts.expectations())

    def empty_library(self, context: Context, like: Image, linkage: Linkage) -> bytes:
        assert isinstance(like, ElfImage)
        return tiny_library(like.arch, like.abi_flags, linkage, _page(context, like))

    def editor(self, context: Context, edits: Sequence[Edit], scratch: Path) -> Editor:
        from wheelfix.systems.elf.editor import ElfEditor

        return ElfEditor(context, edits, scratch)


def _require_editable(image: ElfImage, wanted: ElfLinkage, label: str) -> None:
    """Raise UnfixableError if the file must be relinked and has no section headers.

    The built-in editor and patchelf both need the section headers, to learn the sizes of the tables
    and what else the file holds.
    """
    if is_relinked(image.linkage, wanted) and not image.has_sections:
        raise UnfixableError(
            "has no section headers, so it cannot be edited",
            "Run sstrip or its like after the repair, not before.",
            file=label,
        )


def _page(context: Context, image: ElfImage) -> int:
    return context.policy.page_sizes.get(image.arch, SMALLEST_PAGE)


def _renames(drafts: Drafts, draft: Draft) -> dict[str, str]:
    """Return the new DT_NEEDED name for each library whose name changes, by its old name."""
    renames = {}
    for binding in draft.bindings:
        is_in_the_header = binding.direct and not binding.link.opened
        new_name, library = posixpath.basename(binding.path), binding.link.library
        if library and drafts.placement.is_needed_by_path(library):
            way = relative_entry(ElfLoader.origin, binding.start, posixpath.dirname(binding.path))
            new_name = f"{way}/{new_name}"
        if is_in_the_header and new_name not in ("", binding.link.name):
            renames[binding.link.name] = new_name
    return renames


def _linkage(drafts: Drafts, draft: Draft, renames: dict[str, str]) -> ElfLinkage:
    """Return the SONAME, DT_NEEDED, search paths, PT_INTERP and stack flag that the edit writes."""
    old = elf(draft.binary).linkage
    paths, kind = _search_paths(drafts.context, draft)
    new = replace(
        old,
        needed=tuple(renames.get(name, name) for name in _needed(draft)),
        search_paths=tuple(paths),
        search_kind=kind,
    )
    if draft.is_renamed and not drafts.placement.keeps_soname(draft.binary):
        private = drafts.placement.private_soname(draft.binary)
        new = replace(new, name=private or posixpath.basename(draft.path))
    for fix in draft.system_fixes:
        if isinstance(fix, SetInterpreter):
            new = replace(new, interpreter=fix.path)
        elif isinstance(fix, ClearStack):
            new = replace(new, executable_stack=False)
        elif isinstance(fix, Rebind) and fix.library and fix.library not in new.needed:
            new = replace(new, needed=(*new.needed, fix.library))
    return new


def _needed(draft: Draft) -> list[str]:
    """Return the DT_NEEDED names that the binary keeps or gains, before any is renamed."""
    added = [binding.link.name for binding in draft.bindings if binding.link.added]
    old = draft.binary.image.linkage.needed
    needed = [name for name in (*added, *old) if name not in draft.unlinked]
    last = {fix.name for fix in draft.system_fixes if isinstance(fix, AddNeeded)}
    return [*needed, *sorted(last.difference(needed))]


def _search_paths(context: Context, draft: Draft) -> tuple[list[str], SearchKind]:
    """Return the binary's new search paths, and whether they go in DT_RPATH or DT_RUNPATH."""
    old = elf(draft.binary).linkage
    paths, kind = list(draft.search_paths), old.search_kind
    wanted = _wanted_entries(context, draft)
    canonical: dict[str, set[str]] = {}  # the paths' directories, for each value of $ORIGIN
    for entry, start in dict.fromkeys(wanted):
        _require_valid_entry(context, draft, entry)
        if start not in canonical:
            canonical[start] = {_canonical(context, start, path) for path in paths}
        if _canonical(context, start, entry) not in canonical[start]:
            paths.append(entry)
            kind = SearchKind(context.policy.search_kind)
            for directory, known in canonical.items():
                known.add(_canonical(context, directory, entry))
    replacing = [binding for binding in draft.bindings if binding.link.replaced]
    for entry, _ in wanted:
        for binding in replacing:
            if entry in binding.directories:
                _put_before_the_replaced(paths, binding)
    # A path that is meant for this binary's dependencies must be in DT_RPATH, since they do not
    # inherit DT_RUNPATH.
    hands_down = not all(binding.direct for binding in draft.bindings)
    # A file with no search paths is parsed as having DT_RPATH, so verification must expect that.
    loses_its_tag = old.search_paths and not paths
    return paths, SearchKind.RPATH if hands_down or loses_its_tag else kind


def _require_valid_entry(context: Context, draft: Draft, entry: str) -> None:
    if ":" in entry or "$" in context.loader.expand(entry, ""):
        problem = f"needs the search path {entry}, and a loader would misread its : or $"
        raise UnfixableError(problem, "Rename that directory.", file=draft.binary.label)


def _put_before_the_replaced(paths: list[str], binding: Binding) -> None:
    """Move the search path of a replacement library ahead of the one that finds the old library.

    `paths` is reordered in place. `binding` leads to the replacement.
    """
    link = binding.link
    if not link.attempts:
        return
    attempt, miss = link.attempts[-1]
    if miss or attempt.entry not in paths:
        return
    for entry in paths[paths.index(attempt.entry) + 1 :]:
        if entry.rstrip("/") in binding.directories:
            paths.remove(entry)
            paths.insert(paths.index(attempt.entry), entry)


def _wanted_entries(context: Context, draft: Draft) -> list[tuple[str, str]]:
    """Return (search path to add, the directory that $ORIGIN stands for in it) pairs.

    The paths to the draft's libraries come first, relative before absolute. Absolute ones go in the
    order in which wheelfix searched them, so that the loader finds the same files. The draft's
    `extra_paths` come last.
    """
    order = dict.fromkeys((*context.added_paths, *context.search_order.offered))
    rank = {entry: place for place, entry in enumerate(order)}
    entries = [(entry, b.start) for b in draft.bindings for entry in b.directories]
    entries.sort(key=lambda pair: (pair[0].startswith("/"), rank.get(pair[0], len(rank))))
    return [*entries, *draft.extra_paths]


def _canonical(context: Context, start: str, entry: str) -> str:
    """Return a form of a search path that is equal for all spellings of one directory.

    A path whose ".." passes through a missing directory leads nowhere, so it stays as written.
    """
    path = context.relocated(context.loader.expand(entry, start))
    climbs_back = "/.." in "/" + entry.partition("/")[2].lstrip("./")
    if not climbs_back:
        return posixpath.normpath(path)
    # After a symlink, ".." is the parent of its target.
    return entry if context.tree.resolve(path) is None else context.tree.tidy(path)


def _forwarders(drafts: Drafts) -> Iterator[GeneratedFile]:
    """Yield a stub library for each other name by which dlopen may ask for a copied library.

    The stub lies beside the copy, and does nothing but load it. That lets dlopen reach the copy
    although the copy has been renamed.
    """
    for draft in drafts:
        for binding in draft.bindings:
            link = binding.link
            if not link.opened or not link.library or not link.library.is_copy:
                continue
            private = drafts.placement.private_soname(link.library)
            for alias in filter(None, (link.name, *link.aliases, private)):
                path = f"{posixpath.dirname(binding.path)}/{alias}"
                if path != binding.path:
                    yield forwarder(drafts, path, binding.path, link.library.image)
