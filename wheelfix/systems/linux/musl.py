"""A model of musl's dynamic loader."""

import re
from collections.abc import Iterable, Iterator

from wheelfix.model.graph import Attempt, Loaded, SharedObject
from wheelfix.systems.elf.loader import ElfLoader, tag_of
from wheelfix.systems.unix import loader_chain

# musl's libc holds all of these libraries, so its loader never searches for them.
BUILT_IN = r"lib(c|m|dl|pthread|rt|util|xnet)\..*"


class Musl(ElfLoader):
    """Lists the paths that musl's loader tries. It treats DT_RUNPATH like DT_RPATH."""

    name = "musl"
    dlopen_uses_callers_paths = False
    expands_needed_names = False

    def attempts(
        self, name: str, requester: Loaded, program: Loaded | None, opened: bool = False
    ) -> Iterator[Attempt]:
        if "/" in name:
            yield Attempt(name, requester.binary, "DT_NEEDED", is_search=False)
        elif not re.fullmatch(BUILT_IN, name):
            holders = filter(None, [program]) if opened else loader_chain(requester, program)
            for holder in holders:
                yield from self._by_the_paths_of(holder, name)

    def _by_the_paths_of(self, holder: Loaded, name: str) -> Iterator[Attempt]:
        entries = holder.binary.image.linkage.search_paths
        if any("$" in self.expand(entry, "") for entry in entries):
            return  # musl ignores all of the paths if one has a variable other than $ORIGIN
        for entry in filter(None, entries):
            path = f"{self.expand(entry, holder.directory)}/{name}"
            yield Attempt(path, holder.binary, tag_of(holder.binary), entry)

    def names_for(self, binary: SharedObject, asked_as: str | None) -> Iterable[str]:
        # Unlike glibc, musl pays no attention to the SONAME.
        return (asked_as,) if asked_as and "/" not in asked_as else ()
