"""Cache the vendored libraries that one wheel's repair has edited, for the later wheels."""

from collections.abc import Hashable
from contextlib import ExitStack, suppress
from dataclasses import fields, replace
from itertools import count
from pathlib import Path
from posixpath import basename
from typing import NamedTuple

from wheelfix.host.staging import staging_directory
from wheelfix.model.package import StagedFile
from wheelfix.model.plan import Edit
from wheelfix.model.report import PatchelfInfo
from wheelfix.settings.options import Options

# The limit on cached files that the previous wheel did not use.
_MOST_UNUSED_BYTES = 256 << 20


class CachedEdit(NamedTuple):
    """An edited and verified library, with the patchelf that edited it, if one did."""

    file: StagedFile
    tool: PatchelfInfo | None


class EditCache:
    """Cache of edited libraries, so that wheels which vendor the same one edit it once.

    Its directory is beside the first result, and is removed when the command ends.
    """

    def __init__(self) -> None:
        self.accepts_entries = False  # true only while a later wheel could use a new entry
        self._cleanup = ExitStack()
        self._directory: Path | None = None
        self._numbers = count()
        # Each cached edit with its `_recipe`, ordered from the least recently used.
        self._entries: dict[Hashable, tuple[object, CachedEdit]] = {}
        self._in_use: set[Hashable] = set()

    @property
    def uses_disk(self) -> bool:
        """Whether the cache has a directory, so that clearing it may free disk space."""
        return self._directory is not None

    def create_directory(self, parent: Path) -> None:
        """Create the cache's directory in `parent`, unless it has one or no later wheel follows."""
        if self.accepts_entries and not self._directory:
            self._directory = self._cleanup.enter_context(staging_directory(parent))

    def find(self, edit: Edit, options: Options) -> CachedEdit | None:
        """Return the cached result of the same edit under the same options, or None."""
        key = _key(edit)
        if key not in self._entries or self._entries[key][0] != _recipe(edit, options):
            return None
        self._entries[key] = _, cached = self._entries.pop(key)
        self._in_use.add(key)
        member = replace(
            cached.file.member, name=edit.member.name, path=edit.member.path, mode=edit.member.mode
        )
        return cached._replace(file=replace(cached.file, member=member))

    def path_for(self, edit: Edit, options: Options) -> Path | None:
        """Return a path in the cache to write the edit's result to, or None to leave it uncached.

        An edit is cached only if it is of a library being copied in, makes no debug file, has no
        entry yet, and another wheel follows. Threads may call this and `add` at the same time.
        """
        has_a_debug_file = edit.strip and options.debug_dir
        is_wanted = self.accepts_entries and edit.source.is_copy and not has_a_debug_file
        if is_wanted and self._directory and _key(edit) not in self._entries:
            return self._directory / str(next(self._numbers))
        return None

    def add(self, edit: Edit, options: Options, made: CachedEdit) -> StagedFile:
        """Store a verified result that was written to its `path_for`, and return its file."""
        made = made._replace(file=replace(made.file, streams={}))
        self._entries[_key(edit)] = _recipe(edit, options), made
        self._in_use.add(_key(edit))
        return made.file

    def evict(self) -> None:
        """Delete entries that the last wheel did not use, until the unused ones fit in 256 MiB.

        The least recently used go first. Call this between wheels.
        """
        entries = self._entries.items()
        unused = {key: cached.file for key, (_, cached) in entries if key not in self._in_use}
        excess = sum(file.member.size for file in unused.values()) - _MOST_UNUSED_BYTES
        for key, file in unused.items():
            if excess > 0:
                excess -= file.member.size
                del self._entries[key]
                for path in (file.location, *(s.location for s in (file.streams or {}).values())):
                    with suppress(OSError):
                        path.unlink()
        self._in_use.clear()

    def clear(self) -> None:
        """Forget every entry, and remove the cache's directory."""
        self._entries.clear()
        self._in_use.clear()
        self._directory = None
        self._cleanup.close()


def _key(edit: Edit) -> Hashable:
    """Return an edit's cache key: the parsed source binary, its new name and its new headers.

    A source file that has changed is parsed again, and so gets a new key.
    """
    return edit.source.image, basename(edit.member.name), frozenset(edit.wanted.items())


def _recipe(edit: Edit, options: Options) -> object:
    """Return the options and the edit's fields, which must match to reuse a cached result."""
    names = (each.name for each in fields(edit) if each.name not in ("source", "member"))
    return options, [getattr(edit, name) for name in names]
