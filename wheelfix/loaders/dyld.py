"""macOS's dyld."""

from collections.abc import Iterable, Iterator

from wheelfix.loaders.base import Loader
from wheelfix.model.binary import Role
from wheelfix.model.graph import Attempt, Loaded, Miss, Module

RPATH = "@rpath/"
_EXECUTABLE_PATH = "@executable_path"


class Dyld(Loader):
    origin = "@loader_path"
    passes_over = tuple(Miss)
    resolves_symlinks = True

    def attempts(
        self, name: str, requester: Loaded, program: Loaded | None, opened: bool = False
    ) -> Iterator[Attempt]:
        # dlopen tries a bare file name against the search paths too.
        if not name.startswith(RPATH) and not (opened and "/" not in name):
            path = self._expand_for(name, requester, program)
            yield Attempt(path, requester.module, "LC_LOAD_DYLIB", "")
            return
        chain = requester.ancestry()
        if program and program not in chain:
            chain.append(program)
        for holder in chain:
            for entry in holder.module.image.linkage.search_paths:
                directory = self._expand_for(entry, holder, program).rstrip("/")
                path = f"{directory}/{name.removeprefix(RPATH)}"
                yield Attempt(path, holder.module, "LC_RPATH", entry)

    def _expand_for(self, path: str, holder: Loaded, program: Loaded | None) -> str:
        program = holder if holder.module.image.role is Role.EXECUTABLE else program
        if program and path.startswith(_EXECUTABLE_PATH):
            return program.directory + path.removeprefix(_EXECUTABLE_PATH)
        return self.expand(path, holder.directory)

    def names_for(self, module: Module, asked_as: str | None) -> Iterable[str]:
        name = module.image.linkage.name
        return (name,) if name and not name.startswith(self.origin) else ()

    def expand(self, entry: str, directory: str) -> str:
        return (
            directory + entry.removeprefix(self.origin) if entry.startswith(self.origin) else entry
        )
