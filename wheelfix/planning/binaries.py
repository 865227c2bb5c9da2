"""Fold the fixes into one wanted state for each binary, so that their order cannot matter."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace

from wheelfix.errors import UnfixableError
from wheelfix.model.binary import ElfImage, Format, Linkage, Role
from wheelfix.model.fixes import (
    AddSearchPath,
    Bind,
    ClearStack,
    DropSearchPath,
    Fix,
    ModuleFix,
    Reach,
    Remove,
    SetInterpreter,
    Ship,
    Unlink,
)
from wheelfix.model.graph import Link, Loaded, Module, Origin
from wheelfix.model.package import Kind, Member
from wheelfix.model.plan import Edit, Expectation, Forwarder
from wheelfix.model.report import Route
from wheelfix.planning.draft import Binding, Draft, relative_entry
from wheelfix.planning.elf import elf_linkage, elf_renames
from wheelfix.planning.placement import Placement
from wheelfix.resolving.analysis import Analysis


class Folder:
    def __init__(self, analysis: Analysis, fixes: Sequence[Fix], placement: Placement) -> None:
        self._scene, self._graph, self._placement = analysis.scene, analysis.graph, placement
        self._drafts: dict[tuple[str, str], Draft] = {}
        self._pending: list[tuple[Draft, Module]] = []
        self._fixes: dict[Module, list[Fix]] = {}
        self.forwarders: dict[str, Forwarder] = {}
        self.expectations: set[Expectation] = set()
        for fix in (*fixes, *self._rebindings()):
            if module := _subject(fix):
                self._fixes.setdefault(module, []).append(fix)
        removed = {fix.module for fix in fixes if isinstance(fix, Remove)}
        for module in self._scene.files.own:
            touched = module in self._fixes or module.path in placement.moved
            if module not in removed and (touched or self._strips(module)):
                self._draft(module, placement.final_path(module))
        for fix in fixes:
            if isinstance(fix, Ship):
                home = self._scene.contents.site_packages or self._scene.contents.root
                self._draft(
                    fix.library.module, placement.copy_path(fix.library.module, f"{home}/.")
                )
        # A copy's own fixes apply only once something needs the copy.
        for draft, module in self._pending:
            for fix in self._fixes.get(module, ()):
                self._apply(draft, fix)
        self.expectations.update(self._undisturbed())

    def _undisturbed(self) -> Iterator[Expectation]:
        """A binary that gets a new search path must still load the package's own libraries."""
        final_path = self._placement.final_path
        edited = {draft.module for draft in self._drafts.values() if draft.bindings}
        for link in self._graph.links:
            own = link.route is Route.OWN and not link.opened and link.module in edited
            if own and link.target and link.target.origin is Origin.PACKAGE:
                yield Expectation(
                    final_path(link.module), link.module.image.arch, final_path(link.target)
                )

    def _rebindings(self) -> Iterator[Bind]:
        """Everything that uses a library which gets a new name."""
        for link in self._graph.links:
            meant = link.shadowed or link.target
            if meant and meant.path in self._placement.moved and link.module.shipped:
                yield Bind(link._replace(provider=Loaded(meant, meant.path)))

    def _strips(self, module: Module) -> bool:
        image = module.image
        return self._scene.options.strip and isinstance(image, ElfImage) and image.strippable

    def _draft(self, module: Module, path: str) -> Draft:
        key = path, module.image.arch
        if key not in self._drafts:
            paths = self._rebased_paths(module, path)
            self._drafts[key] = Draft(module, path, self._new_name(module, path), paths)
        elif module.origin is Origin.COPY:
            return self._drafts[key]
        self._pending.append((self._drafts[key], module))
        return self._drafts[key]

    def _new_name(self, module: Module, path: str) -> str | None:
        old, files = module.image.linkage.name, self._scene.files
        renamed = module.origin is Origin.COPY or module.path in self._placement.moved
        if not renamed or module.image.role is Role.EXECUTABLE:
            return old
        if self._scene.target.format is Format.MACHO:
            # A name that nothing else asks for, so dyld never takes this copy for another.
            return old and f"/DLC/{files.display(path)}"
        return old if self._placement.keeps_soname(module) else posixpath.basename(path)

    def _rebased_paths(self, module: Module, path: str) -> list[str]:
        """A script that moves must still reach what it reached."""
        entries, loader = list(module.image.linkage.search_paths), self._scene.loader
        if module not in self._placement.scripts:
            return entries
        old, new = posixpath.dirname(module.path), posixpath.dirname(path)
        return [
            entry
            if (meant := loader.expand(entry, old)) == entry
            else relative_entry(loader.origin, new, meant)
            for entry in entries
        ]

    def _apply(self, draft: Draft, fix: Fix) -> None:
        if isinstance(fix, Bind):
            draft.bindings.append(self._binding(draft, fix))
        elif isinstance(fix, Reach):
            start = self._start(draft, fix.requester)
            draft.extra_paths.append(
                (relative_entry(self._scene.loader.origin, start, fix.directory), start)
            )
        elif isinstance(fix, AddSearchPath):
            draft.extra_paths.append((fix.entry, ""))
        elif isinstance(fix, Unlink):
            draft.unlinked.add(fix.name)
        elif isinstance(fix, DropSearchPath):
            draft.search_paths = [entry for entry in draft.search_paths if entry != fix.entry]
        elif isinstance(fix, SetInterpreter):
            draft.interpreter = fix.path
        elif isinstance(fix, ClearStack):
            draft.clears_stack = True
        else:
            draft.must_rewrite = True

    def _binding(self, draft: Draft, fix: Bind) -> Binding:
        link, files = fix.link, self._scene.files
        if link.provider is None:
            return Binding(link, "", ())
        target, path = link.provider.module, link.provider.path
        real = self._placement.final_path(target)
        if target.origin is Origin.COPY:
            path = real = self._placement.copy_path(target, draft.path)
            self._draft(target, path)
            self._forward(link, path)
        elif target.path in self._placement.moved:
            path = real
        if not link.opened:
            requester = link.module.path if fix.heir else draft.path
            self.expectations.add(Expectation(requester, target.image.arch, real))
        directory = posixpath.dirname(path)
        directory = files.tree.resolve(directory) or posixpath.normpath(directory)
        start = self._start(draft, fix.heir or link.requester)
        beside = directory == posixpath.dirname(draft.path)
        if link.via:
            entries = link.via
        elif target.origin is not Origin.SITE or beside or files.installed(directory):
            entries = (relative_entry(self._scene.loader.origin, start, directory),)
        elif link.route is Route.SWAPPED and link.provider.directory in self._scene.places.system:
            entries = ()  # written down, it would come before every module's directory
        else:
            entries = (files.tree.tidy(link.provider.directory),)
        return Binding(link, path, entries, start, direct=fix.heir is None)

    def _start(self, draft: Draft, holder: Loaded) -> str:
        start = posixpath.dirname(draft.path)
        if (
            holder.module.origin is Origin.PACKAGE
            and holder.module.path not in self._placement.moved
        ):
            # Through a symlink, $ORIGIN is the link's directory.
            start = self._scene.files.tree.resolve(holder.directory) or start
        return start

    def _forward(self, link: Link, path: str) -> None:
        directory, name = posixpath.split(path)
        image = link.target and link.target.image
        if not (link.opened and isinstance(image, ElfImage)):
            return
        for alias in (link.name, *link.aliases):
            if alias != name:
                member = self._new_member(f"{directory}/{alias}")
                self.forwarders[member.path] = Forwarder(
                    member, image, Linkage(alias, (name,), ("$ORIGIN",))
                )

    def _new_member(self, path: str) -> Member:
        return Member(self._scene.contents.member_name(path), path, mode=0o755)

    def edits(self) -> Iterator[Edit]:
        by_path: dict[str, list[Draft]] = {}
        for (path, _), draft in sorted(self._drafts.items()):
            by_path.setdefault(path, []).append(draft)
        for path, drafts in by_path.items():
            first, module = drafts[0], drafts[0].module
            wanted = {draft.module.image.arch: self._linkage(draft) for draft in drafts}
            changed = self._strips(module) or any(
                draft.must_rewrite or wanted[draft.module.image.arch] != draft.module.image.linkage
                for draft in drafts
            )
            if changed:
                _require_editable(first, wanted[module.image.arch])
            if changed or module.origin is Origin.COPY or module.path in self._placement.moved:
                stays = module.origin is Origin.PACKAGE and path in self._scene.contents.members
                member = self._scene.contents.members[path] if stays else self._new_member(path)
                yield Edit(module, member, wanted, elf_renames(first), self._strips(module))

    def _linkage(self, draft: Draft) -> Linkage:
        if self._scene.target.format is Format.ELF:
            return elf_linkage(self._scene, draft)
        from wheelfix.planning.macho import macho_linkage

        return macho_linkage(draft, self._dead_paths(draft))

    def _dead_paths(self, draft: Draft) -> list[str]:
        """Search paths that find nothing. In conda they may, once other packages are there."""
        if self._scene.contents.kind is not Kind.WHEEL:
            return []
        used = {
            attempt.entry
            for link in self._graph.links
            for attempt, miss in link.attempts
            if attempt.holder is draft.module and (miss is None or not link.provider)
        }
        scene, directory = self._scene, posixpath.dirname(draft.module.path)
        # One that leads anywhere in the package may be there for dlopen.
        return [
            entry
            for entry in draft.search_paths
            if entry not in used
            and not scene.asked_for(entry)
            and (
                draft.module.origin is Origin.COPY
                or not scene.files.tree.is_directory(scene.loader.expand(entry, directory))
            )
        ]


def _subject(fix: Fix) -> Module | None:
    if isinstance(fix, Bind):
        return (fix.heir or fix.link.requester).module
    if isinstance(fix, Reach):
        return fix.requester.module
    return fix.module if isinstance(fix, ModuleFix) else None


def _require_editable(draft: Draft, wanted: Linkage) -> None:
    image = draft.module.image
    if isinstance(image, ElfImage) and not image.has_sections:
        old = replace(image.linkage, executable_stack=wanted.executable_stack)
        if wanted != old:
            raise UnfixableError(
                "has no section headers, so patchelf cannot edit it",
                "Run sstrip or its like after the repair, not before.",
                file=draft.module.label,
            )
