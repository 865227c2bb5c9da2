"""glibc's ld.so."""

import re
from collections.abc import Iterable, Iterator

from wheelfix.loaders.base import Loader
from wheelfix.model.binary import SearchKind
from wheelfix.model.graph import Attempt, Loaded, Miss, Module
from wheelfix.platforms.cpus import CPUS

ORIGIN = re.compile(r"\$(?:ORIGIN\b|\{ORIGIN\})")
_LIB = re.compile(r"\$(?:LIB\b|\{LIB\})")
_PLATFORM = re.compile(r"\$(?:PLATFORM\b|\{PLATFORM\})")


def tag_of(module: Module) -> str:
    return f"DT_{module.image.linkage.search_kind.upper()}"


class Glibc(Loader):
    passes_over = (Miss.ABSENT, Miss.UNSEEN, Miss.OTHER_CPU)
    checks_symbol_versions = True

    def attempts(
        self, name: str, requester: Loaded, program: Loaded | None, opened: bool = False
    ) -> Iterator[Attempt]:
        if "/" in name:
            yield Attempt(self.expand(name, requester.directory), requester.module, "DT_NEEDED", "")
            return
        uncertain: list[Attempt] = []
        for holder in self._holders(requester, program):
            module = holder.module
            for entry in module.image.linkage.search_paths:
                directory = self.expand(entry, holder.directory) or "."
                if "$" in directory and (guesses := _guesses(directory, module.image.arch)):
                    uncertain += (
                        Attempt(f"{guess}/{name}", module, tag_of(module), entry, certain=False)
                        for guess in guesses
                    )
                else:
                    yield Attempt(f"{directory}/{name}", module, tag_of(module), entry)
        # Last, so that a path which works on every distribution gets the credit.
        yield from uncertain

    def _holders(self, requester: Loaded, program: Loaded | None) -> Iterator[Loaded]:
        yield requester
        if self.inherits(requester.module):
            chain = requester.ancestry()
            if program and program not in chain:
                chain.append(program)
            yield from (holder for holder in chain[1:] if self.inherits(holder.module))

    def names_for(self, module: Module, asked_as: str | None) -> Iterable[str]:
        asked = asked_as if asked_as and "$" not in asked_as else None
        return filter(None, (asked, module.image.linkage.name))

    def expand(self, entry: str, directory: str) -> str:
        return ORIGIN.sub(lambda _: directory, entry) if "$" in entry else entry

    def inherits(self, module: Module) -> bool:
        return module.image.linkage.search_kind is SearchKind.RPATH


def _guesses(directory: str, arch: str) -> list[str]:
    """What $LIB and $PLATFORM may be on the target. Empty if neither is there."""
    if arch not in CPUS or not (_LIB.search(directory) or _PLATFORM.search(directory)):
        return []
    libs = ["lib64"] * CPUS[arch].wide + [f"lib/{CPUS[arch].multiarch}", "lib"]
    return list(dict.fromkeys(_LIB.sub(lib, _PLATFORM.sub(arch, directory)) for lib in libs))
