"""musl's dynamic linker."""

from collections.abc import Iterable, Iterator

from wheelfix.model.graph import Attempt, Mapped, SharedObject
from wheelfix.patterns import lazy_pattern
from wheelfix.systems.elf.loader import ORIGIN, ElfLoader, tag_of
from wheelfix.systems.unix import lineage

# musl is all of these libraries at once, and never searches for them.
BUILT_IN = lazy_pattern(r"lib(c|m|dl|pthread|rt|util|xnet)\..*")


class Musl(ElfLoader):
    name = "musl"
    dlopen_uses_callers_paths = False
    expands_needed_names = False

    def attempts(
        self, name: str, requester: Mapped, program: Mapped | None, opened: bool = False
    ) -> Iterator[Attempt]:
        if "/" in name:
            yield Attempt(name, requester.binary, "DT_NEEDED", is_search=False)
        elif not BUILT_IN.fullmatch(name):
            holders = filter(None, [program]) if opened else lineage(requester, program)
            for holder in holders:
                yield from self._by_the_paths_of(holder, name)

    def _by_the_paths_of(self, holder: Mapped, name: str) -> Iterator[Attempt]:
        entries = holder.binary.image.linkage.search_paths
        if any("$" in ORIGIN.sub("", entry) for entry in entries):
            return  # one variable that musl does not know voids the whole tag
        for entry in filter(None, entries):
            path = f"{self.expand(entry, holder.directory)}/{name}"
            yield Attempt(path, holder.binary, tag_of(holder.binary), entry)

    def names_for(self, binary: SharedObject, asked_as: str | None) -> Iterable[str]:
        # Unlike glibc, musl pays no attention to the SONAME.
        return (asked_as,) if asked_as and "/" not in asked_as else ()
