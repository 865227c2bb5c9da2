"""Tell from a wheel's Python source whether it imports or opens something, and how early."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property

from wheelfix.archives.wheel.python_imports import read_uses, read_uses_in_part
from wheelfix.archives.wheel.python_source import is_python, source_of
from wheelfix.model.package import Contents, Member
from wheelfix.model.sources import FailureEffect, Use, worst_effect
from wheelfix.names import is_in_tests, with_parents

# The functions of ctypes, cffi and frameworks that load a library by its path.
_OPENERS = ("CDLL", "LoadLibrary", "dlopen", "load_library")
# The ways to import a file whatever its name.
_MODULE_LOADERS = ("ExtensionFileLoader", "spec_from_file_location", "load_dynamic")
_LOADERS = (*_OPENERS, "cdll", *_MODULE_LOADERS)


class ImportOrder:
    """Follows the imports of one package's Python files, without running any."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._texts: dict[str, bytes] = {}
        self._uses: dict[str, list[Use]] = {}
        self._imports: dict[frozenset[str], bool] = {}
        self._answers: dict[tuple[frozenset[str], str], bool] = {}

    def imports(self, packages: Collection[str]) -> bool:
        """Does a module, other than a test, fail to import without one of these packages?"""
        key = frozenset(packages)
        if key not in self._imports:
            self._imports[key] = any(
                use.failure_effect is FailureEffect.REQUIRED and _is_import_of(use, packages)
                for module in self.mentioning(packages)
                for use in self._uses_of(module)
            )
        return self._imports[key]

    def comes_first(self, packages: Collection[str], path: str) -> bool:
        """Is one of these top-level packages imported before the binary at `path` is loaded?

        It is if importing the packages around the binary gets to it first, or if each module that
        names the binary does.
        """
        if self._contents.top_level(path) in packages:
            return True  # the wheel adds to another project's package
        key = frozenset(packages), path
        if key not in self._answers:
            self._answers[key] = self._precedes(lambda use: _is_import_of(use, packages), path)
        return self._answers[key]

    def imports_first(self, module: str, path: str) -> bool:
        """Is the package's extension module at the path `module` imported before `path` loads?"""
        return self._precedes(lambda use: use.is_import and self._is_use_of(use, module), path)

    def opens_first(self, library: str, path: str) -> bool:
        """Is the package's `library` opened before the binary at `path` is loaded?

        The evidence is an earlier string that names it, in a package that opens libraries.
        """
        if not any(self.mentioning(_OPENERS)):
            return False
        return self._precedes(lambda use: not use.is_import and self._is_use_of(use, library), path)

    def effect_of_importing(self, path: str) -> FailureEffect | None:
        """Return the worst effect if the module at `path` fails; None if only tests import it."""
        name = self._contents.module_name(path)
        users = self.mentioning([name.rpartition(".")[2]])
        uses = (use for module in users for use in self._uses_of(module))
        effects = (u.failure_effect for u in uses if u.is_import and name in with_parents(u.name))
        return worst_effect(effects)

    def opens_by_path(self, path: str, only_as_a_module: bool = False) -> bool:
        """Does a module that loads files by their paths have the stem of this one in a string?"""
        stem = path.rpartition("/")[2].partition(".")[0]
        loaders = self.mentioning(_MODULE_LOADERS) if only_as_a_module else self._loaders
        return bool(self.naming(stem, loaders))

    def opens_files(self) -> bool:
        """Does any module load a library or a module by its path?"""
        return bool(self._loaders)

    @cached_property
    def _loaders(self) -> list[str]:
        return list(self.mentioning(_LOADERS))

    def naming(self, name: str, modules: Iterable[str]) -> list[str]:
        """Return those of the modules in which a string has `name` as a whole word."""
        word = re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])")
        return [
            module
            for module in modules
            if any(not use.is_import and word.search(use.name) for use in self._uses_of(module))
        ]

    def _precedes(self, is_sought: Callable[[Use], bool], path: str) -> bool:
        around = self._first_met(self._contents.package_name(path), is_sought, path)
        if around is not None:
            return around
        stem = path.rpartition("/")[2].partition(".")[0]
        users = (module for module in self.mentioning([stem]) if self._names(module, path))
        answers = [self._first_met(module, is_sought, path, module) for module in users]
        return bool(answers) and all(answers)

    def _first_met(
        self, module: str, is_sought: Callable[[Use], bool], path: str, called: str = ""
    ) -> bool | None:
        """Follow the import of a module, until it meets what is sought or the binary at `path`.

        Return True for the former, False for the latter and None for neither. The functions of the
        module `called` are taken to run after that.
        """
        for use in self._on_import(module, called):
            if is_sought(use):
                return True
            if self._is_use_of(use, path):
                return False
        return None

    def _on_import(self, module: str, called: str) -> Iterator[Use]:
        """Yield the imports and strings that Python meets when it imports a module, in order."""
        seen: set[str] = set()
        stack = [iter([Use(module, FailureEffect.REQUIRED)])]
        while stack:
            if (use := next(stack[-1], None)) is None:
                stack.pop()
            elif use.failure_effect is not FailureEffect.DEFERRED:
                parents = with_parents(use.name) if use.is_import else []
                if new := next((m for m in parents if m in self._sources and m not in seen), None):
                    seen.add(new)
                    stack += [iter([use]), iter(self._uses_of(new))]
                else:
                    yield use
        yield from self._uses_of(called) if called else ()

    def _names(self, module: str, path: str) -> bool:
        return any(self._is_use_of(use, path) for use in self._uses_of(module))

    def _is_use_of(self, use: Use, path: str) -> bool:
        """Is it an import of the binary at `path`, or a string that may be its file's name?"""
        if use.is_import:
            return self._contents.module_name(path) in with_parents(use.name)
        file_name = path.rpartition("/")[2]
        return use.name.rpartition("/")[2] in (file_name, file_name.partition(".")[0])

    def mentioning(self, words: Collection[str]) -> Iterator[str]:
        """Yield the modules whose text has any of the words, but not tests."""
        encoded = list(map(os.fsencode, words))
        for module, member in self._sources.items():
            if not is_in_tests(member.path) and any(
                map(self._text_of(module).__contains__, encoded)
            ):
                yield module

    def _text_of(self, module: str) -> bytes:
        if module not in self._texts:
            self._texts[module] = source_of(self._contents, self._sources[module])
        return self._texts[module]

    def _uses_of(self, module: str) -> list[Use]:
        if module not in self._uses:
            source = self._text_of(module)
            package = self._contents.package_name(self._sources[module].path)
            uses = read_uses(source, package)
            self._uses[module] = uses or read_uses_in_part(source, package, None) or []
        return self._uses[module]

    @cached_property
    def _sources(self) -> dict[str, Member]:
        """The package's Python files in site-packages, by the names of their modules."""
        contents = self._contents
        return {
            contents.module_name(path): member
            for path, member in contents.members.items()
            if is_python(path, member.size) and contents.in_site_packages(path)
        }


def _is_import_of(use: Use, packages: Collection[str]) -> bool:
    return use.is_import and use.name.partition(".")[0] in packages
