"""A model of glibc's dynamic loader, ld.so."""

import re
from collections.abc import Iterable, Iterator

from wheelfix.formats.elf.cpus import CPUS
from wheelfix.model.graph import Attempt, Loaded, Miss, SharedObject
from wheelfix.systems.elf.loader import ElfLoader, has_runpath, tag_of
from wheelfix.systems.unix import loader_chain

_LIB = r"\$(?:LIB\b|\{LIB\})"
_PLATFORM = r"\$(?:PLATFORM\b|\{PLATFORM\})"
_VARIANT = r"/(glibc-hwcaps/[^/]+)/[^/]+$"


class Glibc(ElfLoader):
    """Lists the paths that glibc's loader tries, by DT_RPATH or DT_RUNPATH."""

    name = "glibc"
    passes_over = (Miss.ABSENT, Miss.UNSEEN, Miss.OTHER_CPU)
    searches_empty_entry = True

    def attempts(
        self, name: str, requester: Loaded, program: Loaded | None, opened: bool = False
    ) -> Iterator[Attempt]:
        if "/" in name:
            path = self.expand(name, requester.directory)
            yield Attempt(path, requester.binary, "DT_NEEDED", is_search=False)
            return
        uncertain = []
        for holder in self._holders(requester, program):
            binary, tag = holder.binary, tag_of(holder.binary)
            for entry in binary.image.linkage.search_paths:
                directory = self.expand(entry, holder.directory) or "."
                guesses = _guesses(directory, binary.image.arch)
                if not guesses:
                    yield Attempt(f"{directory}/{name}", binary, tag, entry)
                for guess in guesses:
                    uncertain.append(Attempt(f"{guess}/{name}", binary, tag, entry, certain=False))
        # The guesses at $LIB and $PLATFORM come last, so that a library which a plain path also
        # finds is not reported as uncertain.
        yield from uncertain

    def _holders(self, requester: Loaded, program: Loaded | None) -> Iterator[Loaded]:
        """Return the binaries whose search paths glibc uses for the requester's libraries.

        That is the requester alone if it has DT_RUNPATH. Otherwise it is the requester, the chain
        that loaded it and the program, less any that has DT_RUNPATH.
        """
        if not self.inherits(requester.binary):
            return iter([requester])
        return (each for each in loader_chain(requester, program) if self.inherits(each.binary))

    def names_for(self, binary: SharedObject, asked_as: str | None) -> Iterable[str]:
        asked = asked_as if asked_as and "$" not in asked_as else None
        return filter(None, (asked, binary.image.linkage.name))

    def variant_folder(self, path: str) -> str:
        found = re.search(_VARIANT, path)
        return found[1] if found else ""

    def inherits(self, binary: SharedObject) -> bool:
        return not has_runpath(binary)


def _guesses(directory: str, arch: str) -> list[str]:
    """Return each way in which $LIB and $PLATFORM may expand in a path; [] if it has neither."""
    if "$" not in directory or arch not in CPUS:
        return []
    if not re.search(f"{_LIB}|{_PLATFORM}", directory):
        return []
    libs = [f"lib/{CPUS[arch].multiarch}", "lib"]
    if CPUS[arch].wide:
        libs.insert(0, "lib64")
    directory = re.sub(_PLATFORM, arch, directory)
    return list(dict.fromkeys(re.sub(_LIB, lib, directory) for lib in libs))
