"""Write a plan's edited and generated files into a staging directory, and verify each edit."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from wheelfix.archives.wheel.python_source import is_python, read_python
from wheelfix.errors import DamagedBinaryError, UnfixableError
from wheelfix.formats.reading import read_binary
from wheelfix.host.hashing import sha256_of
from wheelfix.host.source import open_source
from wheelfix.host.workers import Workers, result_of
from wheelfix.model.binary import Binary
from wheelfix.model.package import Member, Revision, StagedFile
from wheelfix.model.plan import DebugFile, Edit, GeneratedFile, Plan
from wheelfix.model.report import PatchelfInfo
from wheelfix.pipeline.edit_cache import CachedEdit, EditCache
from wheelfix.planning.editor import Editor
from wheelfix.resolving.context.context import Context
from wheelfix.systems.choice import detector_for


def read_back(
    member: Member, location: Path, workers: Workers, same_code: Binary | None = None
) -> StagedFile:
    """Parse and hash the file at `location`, as the new content of the package's file `member`.

    `same_code` is the binary that the file is an edited copy of.
    """
    with open_source(location) as source:
        binary = read_binary(source, member.name, same_code)
    sha256 = sha256_of(location, workers)
    fresh = Member(member.name, member.path, source.size, member.mode, sha256, binary=binary)
    if is_python(member.path, source.size):
        fresh = replace(fresh, python=read_python(location.read_bytes(), member.path))
    return StagedFile(fresh, location)


class Stage:
    """Makes a repair's planned edits in a temporary directory, and verifies each edited binary.

    The package itself is not changed.
    """

    def __init__(
        self,
        context: Context,
        workers: Workers,
        directory: Path,
        edit_cache: EditCache,
        on_written: Callable[[Path], None],
    ) -> None:
        """Prepare to write files in `directory`.

        `on_written` is called with each edited file as soon as it is written, so that the caller
        can start compressing it while it is being verified.
        """
        self._context, self._workers, self._directory = context, workers, directory
        self._edit_cache, self._on_written = edit_cache, on_written
        self._tools: list[PatchelfInfo | None] = []  # one for each edit
        self.debug_files: list[DebugFile] = []

    @property
    def tool(self) -> PatchelfInfo | None:
        """The patchelf that was used, with its warnings for all the files, or None."""
        used = [tool for tool in self._tools if tool]
        warnings = {warning for tool in used for warning in tool.warnings}
        return replace(used[0], warnings=tuple(sorted(warnings))) if used else None

    def run(self, plan: Plan, unpack: Callable[[Collection[str]], Mapping[str, Path]]) -> Revision:
        """Write the plan's edited and generated files, and return them with its other changes.

        `unpack` takes names of the package's files, and returns a path on disk for each. Raises
        UnfixableError if an edited file fails verification.
        """
        files, plan = self._from_the_cache(plan)
        preparing = self._workers.start(self._editor_for, plan)
        sources = (edit.source for edit in plan.edits)
        names = [source.label for source in sources if source.in_package]
        names += [file.member.name for file in plan.files if self._is_amended(file)]
        originals = unpack(list(dict.fromkeys(names)))
        if editor := result_of(preparing):
            files += self._edit_all(editor, plan, originals)
            self._tools += map(editor.tool_for, plan.edits)
        files += self._generate_all(plan, originals)
        return replace(plan.revision, files=tuple(files))

    def _from_the_cache(self, plan: Plan) -> tuple[list[StagedFile], Plan]:
        """Return the libraries edited for an earlier wheel, and the plan without their edits."""
        files, left = [], []
        for edit in plan.edits:
            if cached := self._edit_cache.find(edit, self._context.options):
                self._tools.append(cached.tool)
                files.append(cached.file)
            else:
                left.append(edit)
        return files, plan._replace(edits=tuple(left))

    def _editor_for(self, plan: Plan) -> Editor | None:
        if not plan.edits:
            return None
        relinker = detector_for(self._context.system.name).relinker()
        return relinker.editor(self._context, plan.edits, self._directory)

    def _is_amended(self, file: GeneratedFile) -> bool:
        """Return whether a generated file is made from the package's existing file at that path.

        An __init__.py that gets an import hook is an example.
        """
        return file.amends and file.member.path in self._context.contents.members

    def _edit_all(
        self, editor: Editor, plan: Plan, originals: Mapping[str, Path]
    ) -> list[StagedFile]:
        options = self._context.options
        uses = Counter(edit.source.label for edit in plan.edits)

        def edit_one(numbered: tuple[int, Edit]) -> StagedFile:
            number, edit = numbered
            source = edit.source
            original = Path(source.path) if source.is_copy else originals[source.label]
            cache_path = self._edit_cache.path_for(edit, options)
            target = cache_path or self._directory / f"edited-{number}"
            staged = self._edit(editor, edit, original, target)
            if original.parent == self._directory and uses[source.label] == 1:
                original.unlink()
            if cache_path:
                entry = CachedEdit(staged, editor.tool_for(edit))
                return self._edit_cache.add(edit, options, entry)
            return staged

        edits = sorted(plan.edits, key=lambda edit: -edit.source.member.size)
        self._workers.begin("editing", sum(edit.source.member.size for edit in edits))
        # The last argument is an edit's memory cost: an editor may hold twice its file's size.
        return self._workers.map(edit_one, enumerate(edits), lambda e: 2 * e[1].source.member.size)

    def _edit(self, editor: Editor, edit: Edit, original: Path, target: Path) -> StagedFile:
        """Write `original` to `target` with one edit made, verify it, and return the staged file.

        Before the editor runs, the debug file is saved for --debug-dir. The strings in
        `edit.overwrites`, such as an environment variable's name, are replaced in a temporary copy
        and checked.
        """
        if edit.strip and self._context.options.debug_dir:
            kept = target.with_suffix(".debug")
            self.debug_files.append(editor.debug_file(edit, original, kept))
        if not edit.overwrites:
            return self._run_editor(editor, edit, original, target)
        from wheelfix.pipeline.overwriting import overwrite, overwrite_fault

        renamed = self._directory / f"overwritten-{target.name}"
        overwrite(original, renamed, edit.overwrites)
        if fault := overwrite_fault(original, renamed, edit.overwrites):
            raise _refusal(editor, edit, fault)
        staged = self._run_editor(editor, edit, renamed, target)
        renamed.unlink()
        return staged

    def _run_editor(self, editor: Editor, edit: Edit, original: Path, target: Path) -> StagedFile:
        """Have the binary editor write `target` from `original`, and return it once it is verified.

        If it fails verification, retry with the editor's fallback, such as patchelf, or else raise.
        """
        try:
            editor.edit(edit, original, target)
            self._on_written(target)
            staged = read_back(edit.member, target, self._workers, edit.source.member.binary)
            fault = editor.fault(edit, original, target, staged.member.binary)
        except DamagedBinaryError as damage:
            fault = damage.problem
        if fault and editor.falls_back(edit, fault):
            again = target.with_name(f"{target.name}-again")
            return self._run_editor(editor, edit, original, again)
        if fault:
            raise _refusal(editor, edit, fault)
        return staged

    def _generate_all(self, plan: Plan, originals: Mapping[str, Path]) -> Iterator[StagedFile]:
        self._workers.begin("editing", sum(file.member.size for file in plan.files))
        for number, file in enumerate(plan.files):
            old = originals[file.member.name].read_bytes() if self._is_amended(file) else b""
            (location := self._directory / f"new-{number}").write_bytes(file.render(old))
            yield read_back(file.member, location, self._workers)


def _refusal(editor: Editor, edit: Edit, fault: str) -> UnfixableError:
    """Return the error for an edit that failed verification, where `fault` says what is wrong.

    If a tool with known bugs made the edit, such as an old patchelf, the error names that tool.
    """
    way_round = "Leave out --strip" if edit.strip else "Link it with the paths that it needs"
    when, remedy = "after it was edited", f"{way_round}, and report this as a bug."
    if suspect := editor.suspect(edit):
        when, remedy = f"after {suspect[0]} had edited it", suspect[1]
    return UnfixableError(f"failed verification {when}: {fault}", remedy, file=edit.source.label)
