"""musl's dynamic linker."""

import re
from collections.abc import Iterable, Iterator

from wheelfix.loaders.base import Loader
from wheelfix.loaders.glibc import ORIGIN, tag_of
from wheelfix.model.graph import Attempt, Loaded, Module

# musl is all of these libraries at once, and never searches for them.
BUILT_IN = re.compile(r"lib(c|m|dl|pthread|rt|util|xnet)\..*")


class Musl(Loader):
    dlopen_uses_callers_paths = False

    def attempts(
        self, name: str, requester: Loaded, program: Loaded | None, opened: bool = False
    ) -> Iterator[Attempt]:
        if "/" in name:
            yield Attempt(name, requester.module, "DT_NEEDED", "")
            return
        if BUILT_IN.fullmatch(name):
            return
        chain = [] if opened else requester.ancestry()
        if program and program not in chain:
            chain.append(program)
        for holder in chain:
            entries = holder.module.image.linkage.search_paths
            # One variable that musl does not know voids the whole tag.
            if not any("$" in ORIGIN.sub("", entry) for entry in entries):
                for entry in filter(None, entries):
                    path = f"{self.expand(entry, holder.directory)}/{name}"
                    yield Attempt(path, holder.module, tag_of(holder.module), entry)

    def names_for(self, module: Module, asked_as: str | None) -> Iterable[str]:
        # Unlike glibc, musl pays no attention to the SONAME.
        return (asked_as,) if asked_as and "/" not in asked_as else ()

    def expand(self, entry: str, directory: str) -> str:
        return ORIGIN.sub(lambda _: directory, entry)
