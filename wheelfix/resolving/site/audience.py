"""Work out which of a published wheel's users would notice that some binaries cannot load."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from enum import IntEnum
from functools import cache, cached_property

from wheelfix.archives.wheel.console_scripts import console_scripts, imported_by_scripts
from wheelfix.grouping import grouped
from wheelfix.model.closure import reachable
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.model.sources import FailureEffect, Use
from wheelfix.names import with_parents
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.site.compiled_imports import CompiledImports
from wheelfix.resolving.site.failure_effects import NOT_IMPORTED, TESTS, FailureEffects
from wheelfix.settings.libraries import LibraryRole

_A_SCRIPT = "__main__"  # stands for the Python scripts in .data/scripts
_TEST = r"(?:^|[/_-])tests?(?:[/_.-]|$)"


class Users(IntEnum):
    """Who needs a binary to load."""

    NONE = 0  # nothing is seen to load it, or whatever does survives its failure
    SOME = 1  # those who use one part of the package
    ALL = 2  # importing the package, or running one of its commands, loads it


class Audience:
    """Tells who needs each binary of a wheel. `failing` are those that cannot load."""

    def __init__(self, context: Context, graph: Graph, failing: Collection[SharedObject]) -> None:
        self._context, self._contents, self._graph = context, context.contents, graph
        self._own = [b for b in graph.binaries if b.in_package and not self._is_a_test(b)]
        self._modules = [binary for binary in self._own if binary.is_module]
        loadable = (self._name(module) for module in self._modules if module not in failing)
        self._python = FailureEffects(context, set(loadable), TESTS)
        self._compiled = CompiledImports(self._contents, self._modules, failing)
        self._broken: dict[str, set[str] | None] = {}
        self._directly = cache(self._of_direct_uses)

    def of(self, failing: Collection[SharedObject]) -> dict[SharedObject, Users]:
        """Return who needs each of the binaries that one fault keeps from loading.

        A fault that breaks much of the package concerns all its users, whichever part they import.
        """
        modules = [binary for binary in self._modules if binary in failing]
        if modules and len(modules) == len(self._modules):
            users = dict.fromkeys(modules, Users.ALL)
        else:
            users = {module: self._of_one(module) for module in modules}
            if Users.ALL not in users.values() and self._breaks_much(modules):
                users = dict.fromkeys(modules, Users.ALL)
        commands = [binary for binary in self._commands if binary in failing]
        if 4 * len(commands) >= len(self._commands):
            users |= dict.fromkeys(commands, Users.ALL)
        return {b: users[b] if b in users else self._of_one(b) for b in failing}

    def _of_one(self, binary: SharedObject) -> Users:
        if (users := self._directly(binary)) is not Users.NONE or not self._openers[binary]:
            return users
        loaders = reachable(self._openers[binary], self._loaders_of)
        return Users.SOME if any(map(self._directly, loaders)) else Users.NONE

    def _loaders_of(self, binary: SharedObject) -> list[SharedObject]:
        return [*self._openers[binary], *self._graph.dependents.get(binary, ())]

    def _of_direct_uses(self, binary: SharedObject) -> Users:
        if not self._contents.in_site_packages(binary.path):
            return Users.ALL  # a command, or a library for other software
        if binary.is_module:
            return self._of_module(binary)
        if not self._modules and not self._is_a_test(binary) and not self._is_a_plugin(binary):
            return Users.ALL  # there is no telling which of them the package is for
        return self._of_file(binary)

    def _of_module(self, module: SharedObject) -> Users:
        name = self._name(module)
        if self._broken_by(name) is None:
            return Users.ALL
        if not _is_for_users(name):
            return Users.NONE
        importers = self._importers_of(name)
        if effects := {effect for importer, effect in importers if _is_for_users(importer)}:
            return Users.NONE if effects == {FailureEffect.GUARDED} else Users.SOME
        # A package's private module is there for some code to import, even if none is seen to.
        is_private = any(part.startswith("_") for part in name.split("."))
        if is_private or self._compiled.may_hide_imports:
            return Users.ALL if self._top_package(name) in self._packages else Users.NONE
        return Users.SOME

    def _of_file(self, binary: SharedObject) -> Users:
        """Return who needs a library or a program, by the Python source that names it."""
        users = Users.SOME if binary in self._commands else Users.NONE
        for module, use in self._python.namers_of(binary):
            # A program's name is a plain word, which another package may use for something else.
            is_near = module.partition(".")[0] == self._contents.top_level(binary.path)
            if use.failure_effect is FailureEffect.GUARDED or (binary.is_program and not is_near):
                continue
            # Another module may call the function that opens a library while it is imported.
            may_be_on_import = use.failure_effect is FailureEffect.REQUIRED or binary.is_library
            if may_be_on_import and self._broken_by(module) is None:
                return Users.ALL
            users = max(users, Users.SOME if _is_for_users(module) else Users.NONE)
        return users

    def _broken_by(self, name: str) -> set[str] | None:
        """Return the modules that cannot be imported without the module `name`, and that one.

        Return None if that includes a top-level package, or the module of a command.
        """
        if name not in self._broken:
            self._broken[name] = self._follow_importers(name)
        return self._broken[name]

    def _follow_importers(self, name: str) -> set[str] | None:
        if self._is_a_start(name):
            return None
        broken, pending = {name}, [name]
        for module in pending:
            if self._broken.get(module, ()) is None:
                return None
            for importer, effect in self._importers_of(module):
                if effect is FailureEffect.REQUIRED and importer not in broken:
                    if self._is_a_start(importer):
                        return None
                    broken.add(importer)
                    pending.append(importer)
        return broken

    def _importers_of(self, name: str) -> Iterable[tuple[str, FailureEffect]]:
        """Yield what imports a module. A function that is sure to be called counts as required."""
        for importer, use in self._python.importers_of(name):
            yield importer, use.failure_effect
            if use.failure_effect is FailureEffect.DEFERRED:
                yield from ((each, FailureEffect.REQUIRED) for each in self._runners(importer, use))
        for importer in self._compiled.importers_of(name):
            yield importer, FailureEffect.REQUIRED
        if name in self._imported_by_scripts:
            yield _A_SCRIPT, FailureEffect.REQUIRED

    def _runners(self, module: str, use: Use) -> Iterator[str]:
        """Yield the modules whose import, or whose command, runs the function that holds a use."""
        if module in self._command_modules:
            yield module
        for caller, is_on_import in self._python.callers_of(module, use.function):
            if is_on_import or caller in self._command_modules:
                yield caller

    def _is_a_start(self, module: str) -> bool:
        """Is it what users import to get the package, or what a console script imports?"""
        if module in self._script_modules:
            return True
        if not _is_for_users(module) or not self._packages.isdisjoint(_above(module)):
            return False
        # A folder with extension modules and no Python source may be mere data.
        return "." not in module or module in self._sources

    def _breaks_much(self, modules: Iterable[SharedObject]) -> bool:
        """Do the modules break several of a package's public submodules, and a quarter of them?"""
        broken = {name for module in modules for name in self._broken_by(self._name(module)) or ()}
        for submodules in self._public_submodules:
            count = len(broken.intersection(submodules))
            if count > 1 and 4 * count >= len(submodules):
                return True
        return False

    @cached_property
    def _public_submodules(self) -> list[list[str]]:
        """For each top-level package, the public modules and packages that are directly in it."""
        names = {*self._sources, *map(self._name, self._modules)}
        public = (n for n in names if not re.search(r"\._", n) and not re.search(_TEST, n))
        direct = (n for n in public if n.rpartition(".")[0] == self._top_package(n))
        return list(grouped(direct, self._top_package).values())

    def _top_package(self, module: str) -> str:
        """Return the outermost package above a module that is no namespace, or else its folder."""
        packages = (package for package in _above(module) if package in self._packages)
        return next(packages, module.rpartition(".")[0])

    @cached_property
    def _sources(self) -> set[str]:
        paths = filter(self._contents.in_site_packages, self._contents.members)
        return {self._contents.module_name(path) for path in paths if path.endswith(".py")}

    @cached_property
    def _packages(self) -> set[str]:
        """The packages with an __init__, less the namespaces that other projects share."""
        return {
            self._contents.module_name(path)
            for path, member in self._contents.members.items()
            if self._contents.in_site_packages(path) and "/__init__." in path
            if (member.binary or path.endswith(".py"))
            and not (member.python and member.python.is_shared)
        }

    @cached_property
    def _command_modules(self) -> set[str]:
        """The modules whose functions the console scripts call."""
        return {script.module for script in console_scripts(self._contents)}

    @cached_property
    def _script_modules(self) -> set[str]:
        return {parent for module in self._command_modules for parent in with_parents(module)}

    @cached_property
    def _imported_by_scripts(self) -> set[str]:
        return imported_by_scripts(self._contents)

    @cached_property
    def _commands(self) -> list[SharedObject]:
        """The programs that a console script is named after, or that its code names."""
        names = {script.name for script in console_scripts(self._contents)}

        def is_a_command(program: SharedObject) -> bool:
            runners = (self._runners(*each) for each in self._python.namers_of(program))
            is_run = any(not self._command_modules.isdisjoint(each) for each in runners)
            return program.file_name.removesuffix(".exe") in names or is_run

        return [b for b in self._own if names and b.is_program and is_a_command(b)]

    @cached_property
    def _openers(self) -> dict[SharedObject, list[SharedObject]]:
        openers: dict[SharedObject, list[SharedObject]] = {b: [] for b in self._graph.binaries}
        for link in self._graph.links:
            if link.opened and link.library in openers and link.library is not link.user:
                openers[link.library].append(link.user)
        return openers

    def _is_a_plugin(self, binary: SharedObject) -> bool:
        """Is it in a folder of plugins, in a package that has other binaries too?"""
        return self._is_among_plugins(binary) and self._has_more_than_plugins

    @cached_property
    def _has_more_than_plugins(self) -> bool:
        needed = self._graph.needed
        return any(not self._is_among_plugins(b) and b not in needed for b in self._own)

    def _is_among_plugins(self, binary: SharedObject) -> bool:
        return self._context.has_role(f"/{binary.label}", LibraryRole.PLUGIN)

    def _is_a_test(self, binary: SharedObject) -> bool:
        below_the_top = binary.label.partition("/")[2]
        if binary.is_module:
            return not NOT_IMPORTED.isdisjoint(posixpath.dirname(below_the_top).split("/"))
        return bool(re.search(_TEST, below_the_top))

    def _name(self, module: SharedObject) -> str:
        return self._contents.module_name(module.path)


def with_dependents(graph: Graph, binaries: Iterable[SharedObject]) -> set[SharedObject]:
    """Return the binaries, and each of the package's that links to one, directly or not."""
    return reachable(binaries, lambda binary: graph.dependents.get(binary, ()))


def _is_for_users(module: str) -> bool:
    return NOT_IMPORTED.isdisjoint(module.split("."))


def _above(module: str) -> list[str]:
    return with_parents(module)[:-1]
