"""Copies that have been edited and proved, kept for the later wheels of one call."""

from collections.abc import Hashable
from contextlib import ExitStack, suppress
from dataclasses import fields, replace
from itertools import count
from pathlib import Path
from posixpath import basename
from typing import NamedTuple

from wheelfix.host.staging import staging_directory
from wheelfix.model.graph import Location
from wheelfix.model.package import StagedFile
from wheelfix.model.plan import Edit
from wheelfix.model.report import PatchelfInfo
from wheelfix.settings.options import Options

# Of those that the last wheel had no use for.
_MOST_IDLE_BYTES = 256 << 20


class Kept(NamedTuple):
    file: StagedFile
    tool: PatchelfInfo | None  # that edited it


class EditCache:
    """Its directory is beside the first result, and goes when the call ends."""

    def __init__(self) -> None:
        self.takes_more = False
        self._held = ExitStack()
        self._directory: Path | None = None
        self._numbers = count()
        self._kept: dict[Hashable, tuple[object, Kept]] = {}  # the least recently used first
        self._in_use: set[Hashable] = set()

    @property
    def takes_room(self) -> bool:
        return self._directory is not None

    def stand_in(self, parent: Path) -> None:
        if self.takes_more and not self._directory:
            self._directory = self._held.enter_context(staging_directory(parent))

    def find(self, edit: Edit, options: Options) -> Kept | None:
        key = _key(edit)
        if key not in self._kept or self._kept[key][0] != _recipe(edit, options):
            return None
        self._kept[key] = _, kept = self._kept.pop(key)
        self._in_use.add(key)
        member = replace(
            kept.file.member, name=edit.member.name, path=edit.member.path, mode=edit.member.mode
        )
        return kept._replace(file=replace(kept.file, member=member))

    def place_for(self, edit: Edit, options: Options) -> Path | None:
        """Where to make a file that is worth keeping. Threads may call this and `keep` at once."""
        is_a_copy = edit.source.location is Location.COPY
        has_a_debug_file = edit.strip and options.debug_dir
        is_wanted = self.takes_more and is_a_copy and not has_a_debug_file
        if is_wanted and self._directory and _key(edit) not in self._kept:
            return self._directory / str(next(self._numbers))
        return None

    def keep(self, edit: Edit, options: Options, made: Kept) -> StagedFile:
        """One that was made at its place here, and has been proved."""
        made = made._replace(file=replace(made.file, streams={}))
        self._kept[_key(edit)] = _recipe(edit, options), made
        self._in_use.add(_key(edit))
        return made.file

    def tidy(self) -> None:
        """Between two wheels."""
        idle = {key: kept.file for key, (_, kept) in self._kept.items() if key not in self._in_use}
        excess = sum(file.member.size for file in idle.values()) - _MOST_IDLE_BYTES
        for key, file in idle.items():
            if excess > 0:
                excess -= file.member.size
                del self._kept[key]
                for path in (file.location, *(s.location for s in (file.streams or {}).values())):
                    with suppress(OSError):
                        path.unlink()
        self._in_use.clear()

    def clear(self) -> None:
        self._kept.clear()
        self._in_use.clear()
        self._directory = None
        self._held.close()


def _key(edit: Edit) -> Hashable:
    """A file that has changed is read again, and so is another image."""
    return edit.source.image, basename(edit.member.name), frozenset(edit.wanted.items())


def _recipe(edit: Edit, options: Options) -> object:
    """All else that the result may depend on."""
    names = (each.name for each in fields(edit) if each.name not in ("source", "member"))
    return options, [getattr(edit, name) for name in names]
