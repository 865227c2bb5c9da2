"""Carry out a plan in a staging directory, and read every result afresh."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from wheelfix.binaries import read_binary
from wheelfix.binaries.elf.layout import SMALLEST_PAGE
from wheelfix.binaries.source import chunks, open_source
from wheelfix.editors import generated
from wheelfix.editors.elf.doctor import examine_patchelf
from wheelfix.editors.elf.edit import edit_elf, patchelf_arguments
from wheelfix.editors.elf.proof import displaces_appended_data, elf_difference
from wheelfix.editors.elf.tiny import tiny_library
from wheelfix.errors import DamagedBinaryError, UnfixableError
from wheelfix.model.binary import ElfImage, Format, Role
from wheelfix.model.graph import Origin
from wheelfix.model.package import Contents, Member, Revision, StagedFile
from wheelfix.model.plan import Edit, Plan
from wheelfix.model.report import PatchelfInfo
from wheelfix.platforms.owners import Owner
from wheelfix.settings.options import Options
from wheelfix.settings.policy import Policy
from wheelfix.workers import Workers


def sha256_of(path: Path | str, workers: Workers) -> str:
    digest = hashlib.sha256()
    with open_source(path) as source:
        for chunk in chunks(source, 0, source.size):
            digest.update(chunk)
            workers.advance(len(chunk))
    return digest.hexdigest()


def read_back(member: Member, location: Path, workers: Workers) -> StagedFile:
    with open_source(location) as source:
        binary = read_binary(source, member.name)
    sha256 = sha256_of(location, workers)
    fresh = Member(member.name, member.path, source.size, member.mode, sha256, binary=binary)
    return StagedFile(fresh, location)


class Stage:
    def __init__(
        self,
        workers: Workers,
        directory: Path,
        options: Options,
        policy: Policy,
        environ: Mapping[str, str],
    ) -> None:
        self._workers, self._directory = workers, directory
        self._options, self._policy, self._environ = options, policy, environ
        self.patchelf: PatchelfInfo | None = None

    def run(
        self,
        plan: Plan,
        contents: Contents,
        unpack: Callable[[Collection[str]], Mapping[str, Path]],
        owners: Mapping[str, Owner],
        done: Callable[[StagedFile], None],
    ) -> Revision:
        """`unpack` gives a file on disk for each member named. `done` hears of each edit."""
        examined = self._workers.start(lambda: self._choose_patchelf(plan))
        sbom_name = f"{contents.info_directory}/{generated.SBOM_NAME}"
        has_sbom = f"{contents.site_packages}/{sbom_name}" in contents.members
        names = [edit.source.label for edit in plan.edits if edit.source.origin is Origin.PACKAGE]
        originals = unpack([*names, *[sbom_name] * has_sbom])
        examined.result()

        def edit_one(numbered: tuple[int, Edit]) -> StagedFile:
            number, edit = numbered
            source, target = edit.source, self._directory / f"edited-{number}"
            is_copy = source.origin is Origin.COPY
            original = Path(source.path) if is_copy else originals[source.label]
            done(staged := self._edit(edit, original, target))
            return staged

        edits = sorted(plan.edits, key=lambda edit: -edit.source.member.size)
        self._workers.begin("editing", sum(edit.source.member.size for edit in edits))
        # patchelf peaks at twice the size of its file.
        files = self._workers.map(edit_one, enumerate(edits), lambda e: 2 * e[1].source.member.size)
        copies = {
            file.member: owners.get(edit.source.path)
            for edit, file in sorted(zip(edits, files, strict=True), key=lambda p: p[1].member.name)
            if edit.source.origin is Origin.COPY
        }
        new = list(self._new_files(plan))
        if copies and contents.info_directory:
            earlier = originals[sbom_name].read_bytes() if has_sbom else b""
            data = generated.sbom(
                contents.project, plan.revision.version or contents.version, copies, earlier
            )
            new.append((Member(sbom_name, f"{contents.site_packages}/{sbom_name}"), data))
        self._workers.begin("editing", sum(len(data) for _, data in new))
        for number, (member, data) in enumerate(new):
            (location := self._directory / f"new-{number}").write_bytes(data)
            files.append(read_back(member, location, self._workers))
        return replace(plan.revision, files=tuple(files))

    def _choose_patchelf(self, plan: Plan) -> None:
        edits = [edit for edit in plan.edits if edit.source.binary.format is Format.ELF]
        if self._options.patcher == "none":
            for edit in filter(patchelf_arguments, edits):
                problem = "needs an edit, and --patcher is none"
                raise UnfixableError(problem, "Leave out --patcher.", file=edit.source.label)
        elif edits:
            sources = [edit.source for edit in edits]
            self.patchelf = examine_patchelf(self._options, self._directory, sources)

    def _page(self, arch: str) -> int:
        return self._policy.page_sizes.get(arch, SMALLEST_PAGE)

    def _new_files(self, plan: Plan) -> Iterator[tuple[Member, bytes]]:
        for forwarder in plan.forwarders:
            like, page = forwarder.like, self._page(forwarder.like.arch)
            yield forwarder.member, tiny_library(like.arch, like.abi_flags, forwarder.linkage, page)
        for member, program in plan.launchers.items():
            yield member, generated.launcher(program)

    def _edit(self, edit: Edit, original: Path, target: Path) -> StagedFile:
        try:
            if isinstance(edit.source.image, ElfImage):
                staged, difference = self._edit_elf(edit, edit.source.image, original, target)
            else:
                staged, difference = self._edit_macho(edit, original, target)
        except DamagedBinaryError as damage:
            difference = damage.problem
        if difference:
            way_round = (
                "Leave out --strip" if edit.strip else "Link it with the paths that it needs"
            )
            raise UnfixableError(
                f"failed verification after it was edited: {difference}",
                f"{way_round}, and report this as a bug.",
                file=edit.source.label,
            )
        if original.parent == self._directory:
            original.unlink()
        return staged

    def _edit_elf(
        self, edit: Edit, before: ElfImage, original: Path, target: Path
    ) -> tuple[StagedFile, str | None]:
        page, program = self._page(before.arch), self.patchelf.path if self.patchelf else "patchelf"
        edit_elf(edit, original, target, page, program, self._environ)
        if before.role is Role.EXECUTABLE and displaces_appended_data(original, target):
            raise UnfixableError(
                "is a program with data appended, which it would not find after an edit",
                "Repair it before the data is appended, and leave out --strip.",
                file=edit.source.label,
            )
        staged = read_back(edit.member, target, self._workers)
        after = staged.member.binary and staged.member.binary.images[0]
        if not isinstance(after, ElfImage):
            return staged, "it is no longer a binary"
        wanted = edit.wanted[before.arch]
        return staged, elf_difference(original, target, before, after, wanted, page)

    def _edit_macho(
        self, edit: Edit, original: Path, target: Path
    ) -> tuple[StagedFile, str | None]:
        from wheelfix.editors.macho.edit import edit_macho
        from wheelfix.editors.macho.proof import code_difference

        edit_macho(original, target, edit.wanted, edit.source.label)
        staged = read_back(edit.member, target, self._workers)
        images = staged.member.binary.images if staged.member.binary else ()
        if not edit.wanted.items() <= {(image.arch, image.linkage) for image in images}:
            return staged, "it does not have the load commands that were asked for"
        return staged, code_difference(original, target)
