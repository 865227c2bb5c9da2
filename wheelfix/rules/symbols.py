"""Is every strong symbol defined by something that is loaded with it?"""

from collections.abc import Collection, Iterator

from wheelfix.model.binary import ElfImage, Format, Import, MachOImage, Role
from wheelfix.model.closure import reachable
from wheelfix.model.fixes import Bind, Diagnosis
from wheelfix.model.graph import Link, Load, Module, Origin
from wheelfix.model.report import Route
from wheelfix.names import listing
from wheelfix.platforms.symbols import in_libc, in_python, may_be_pythons, system_symbols
from wheelfix.resolving.analysis import Analysis
from wheelfix.resolving.definers import Definers
from wheelfix.rules.base import error, error_if, unverified

_RULE = "undefined-symbol"


def added_libraries(analysis: Analysis) -> Iterator[Diagnosis]:
    for link in analysis.graph.links:
        if link.added and link.route is not Route.MISSING:
            problem = f"uses {link.name} without linking to it"
            remedy = f"`wheelfix repair --add-needed {link.name}` links it."
            yield error(
                _RULE, link.module, problem, remedy, Bind(link), subject=link.name, requested=True
            )


def library_versions(analysis: Analysis) -> Iterator[Diagnosis]:
    """A library that is at hand must define each version that is asked of it."""
    if not analysis.scene.loader.checks_symbol_versions:
        return
    seen = set()
    for link in (link for load in analysis.graph.loads for link in load.links):
        target, key = link.target, (link.module, link.target)
        if not target or link.replaced or link.shadowed or key in seen:
            continue
        seen.add(key)
        image = link.module.image
        if isinstance(image, ElfImage) and (lacking := _refused_versions(link)):
            symbols = [f"{s.name}@{s.version}" for s in image.imports if s.version in lacking]
            problem = (
                f"needs {listing(symbols or lacking, 3)}, which {target.label} is too old to have"
            )
            remedy = f"Put a newer {link.name} in --lib-path, or build against this one."
            yield error("symbol-version", link.module, problem, remedy, subject=lacking[0])


def _refused_versions(link: Link) -> list[str]:
    # For a library with no versions at all, the loader only prints a warning.
    target = link.target
    versioned = target and isinstance(target.image, ElfImage) and target.image.versions_defined
    return link.lacking_versions(target) if target and versioned else []


def undefined_symbols(analysis: Analysis) -> Iterator[Diagnosis]:
    if analysis.scene.target.format is Format.ELF:
        yield from _Symbols(analysis).diagnoses()
    else:
        yield from _two_level_symbols(analysis)


def _two_level_symbols(analysis: Analysis) -> Iterator[Diagnosis]:
    """On macOS a symbol names its library. Only that, or what it re-exports, may define it."""
    links = {(link.module, link.name): link for link in analysis.graph.links}

    def reexported(library: Module | None) -> Iterator[Module | None]:
        if library and isinstance(library.image, MachOImage):
            for name in library.image.reexported:
                yield link.target if (link := links.get((library, name))) else None

    for (module, name), link in links.items():
        if not module.shipped or link.weak or not (library := link.shadowed or link.target):
            continue
        symbols = [symbol for symbol in module.image.imports if symbol.library == name]
        family: list[Module | None] = [library]
        for member in reachable(family, reexported):
            image = member and member.image
            # What cannot be read, or was stripped of its symbol table, may define anything.
            known = isinstance(image, MachOImage) and (image.exports or image.reexported)
            symbols = image.leaves_undefined(symbols) if image and known else []
        if symbols:
            problem = (
                f"uses {listing(s.name for s in symbols)}, which {library.label} does not define"
            )
            remedy = "Point --lib-path at the library that it was linked with."
            yield error(_RULE, module, problem, remedy, subject=symbols[0].name)


def _defines(modules: Collection[Module], symbol: Import) -> bool:
    return any(module.image.defines(symbol) for module in modules)


class _Symbols:
    def __init__(self, analysis: Analysis) -> None:
        self._scene, self._graph = analysis.scene, analysis.graph
        self._libc = self._scene.target.libc
        self._definers = Definers(analysis)
        self._loose: dict[tuple[Module, tuple[Module | None, ...]], list[Import]] = {}
        self._undefined: dict[Module, dict[str, tuple[Import, Load]]] = {}
        self._unverified: set[str] = set()
        self._unread: dict[str, None] = {}

    def diagnoses(self) -> Iterator[Diagnosis]:
        for load in self._graph.loads:
            self._judge(load)
        for module, undefined in self._undefined.items():
            yield from self._report(module, list(undefined.values()))
        if self._unverified:
            problem = (
                f"uses {listing(sorted(self._unverified), 2)}, which could not be verified because "
                f"{listing(self._unread, 2)} could not be read"
            )
            yield unverified(_RULE, None, problem)

    def _judge(self, load: Load) -> None:
        links_of: dict[Module, list[Link]] = {module: [] for module in load.scope}
        for link in load.links:
            links_of[link.module].append(link)
        listed, unread = self._without_files(load)
        in_program = load.root.image.role is Role.EXECUTABLE
        scope = (*load.scope, *load.first.scope) if in_program else load.scope
        for module, links in links_of.items():
            for symbol in self._not_from_direct_libraries(module, links):
                name = symbol.name
                if (
                    (not in_program and in_python(name))
                    or in_libc(name, self._libc)
                    or _defines(scope, symbol)
                    or (name.startswith("ps_") and "thread_db" in module.file_name)  # a debugger's
                    or any(name in names for names in listed)
                ):
                    continue
                pythons = not in_program and may_be_pythons(name, self._scene.contents.interpreters)
                if not unread and not pythons:
                    self._undefined.setdefault(module, {}).setdefault(name, (symbol, load))
                elif not any(link.route is Route.MISSING for link in unread):
                    self._unverified.add(name)
                    self._unread |= dict.fromkeys([link.name for link in unread] or ["its Python"])

    def _without_files(self, load: Load) -> tuple[list[frozenset[str]], list[Link]]:
        """The symbol lists that stand in for libraries, and the libraries with not even that."""
        listed, unread = [], []
        for link in load.links:
            if link.route is Route.PYTHON or (
                link.target and link.target.origin is not Origin.PROMISED
            ):
                continue
            names = system_symbols(link.name, self._libc) if link.route is Route.SYSTEM else None
            if names is None:
                unread.append(link)
            else:
                listed.append(names)
        return listed, unread

    def _not_from_direct_libraries(self, module: Module, links: list[Link]) -> list[Import]:
        """Nearly every symbol is settled here, once for all the entry points."""
        key = module, tuple(link.target for link in links)
        if key not in self._loose:
            # The rules for versions and for swaps answer for what these libraries are asked.
            settled = {
                link.name
                for link in links
                if (link.route is Route.SYSTEM and not link.target) or _refused_versions(link)
            }
            remaining = [symbol for symbol in module.image.imports if symbol.library not in settled]
            for link in links:
                for library in (link.target, link.shadowed, link.replaced):
                    if library:
                        remaining = library.image.leaves_undefined(remaining)
            self._loose[key] = remaining
        return self._loose[key]

    def _report(self, module: Module, undefined: list[tuple[Import, Load]]) -> Iterator[Diagnosis]:
        certain, latent = list[Import](), list[Import]()
        for symbol, load in undefined:
            neighbours = (*self._graph.shipped, *(load.opener.scope if load.opener else ()))
            excused = _defines(neighbours, symbol) or self._is_plugin(load.entry)
            (latent if excused else certain).append(symbol)
        for symbols in filter(None, (certain, latent)):
            names = [f"{s.name}@{s.version}" if s.version else s.name for s in symbols]
            problem = f"uses {listing(names)}, which nothing loaded with it defines"
            remedy = "Link it with the library or object file that does."
            if (
                symbols is certain
                and not module.image.linkage.name
                and module.image.role is Role.LIBRARY
            ):
                remedy += f" If it is a program's plugin, pass --ignore {_RULE}:GLOB."
            if library := self._definers.find(module, symbols):
                where, name = library
                remedy = f"It is in {where}: link with that, or pass --add-needed {name}."
            yield error_if(symbols is certain)(
                _RULE, module, problem, remedy, subject=symbols[0].name
            )

    def _is_plugin(self, entry: Module) -> bool:
        """In a conda package, the program that defines a plugin's symbols may be in another."""
        linkable = entry.file_name.startswith("lib") and entry.image.linkage.name
        in_conda = self._scene.contents.conda is not None
        return in_conda and entry.image.role is Role.LIBRARY and not linkable
