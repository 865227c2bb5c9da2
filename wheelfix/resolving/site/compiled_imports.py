"""Tell from their strings which modules of its own package an extension module imports."""

import os
import re
from collections.abc import Collection, Iterator
from functools import cached_property

from wheelfix.archives.wheel.python_source import source_of
from wheelfix.model.graph import SharedObject
from wheelfix.model.package import Contents
from wheelfix.names import with_parents

# Cython joins or compresses the names that a module uses, so that its imports may not show.
_HIDES_ITS_STRINGS = b"cython_runtime"


class CompiledImports:
    """The imports of a wheel's extension `modules`, of which the `failing` ones matter most."""

    def __init__(
        self,
        contents: Contents,
        modules: Collection[SharedObject],
        failing: Collection[SharedObject],
    ) -> None:
        self._contents = contents
        self._names = {module.member: contents.module_name(module.path) for module in modules}
        self._failing = {self._names[module.member] for module in modules if module in failing}

    def importers_of(self, name: str) -> list[str]:
        """Return the extension modules that seem to import a module."""
        return self._reading[0].get(name, [])

    @property
    def may_hide_imports(self) -> bool:
        """Whether an extension module that loads may import others with no string to show it."""
        return self._reading[1]

    @cached_property
    def _reading(self) -> tuple[dict[str, list[str]], bool]:
        importers: dict[str, list[str]] = {}
        may_hide = False
        for member, name in self._names.items():
            data = source_of(self._contents, member)
            hides = _HIDES_ITS_STRINGS in data and name not in self._failing
            may_hide |= hides
            for imported in set(self._named_in(data, name, hides)) - set(with_parents(name)):
                importers.setdefault(imported, []).append(name)
        return importers, may_hide

    def _named_in(self, data: bytes, importer: str, hides: bool) -> Iterator[str]:
        top = re.escape(os.fsencode(importer.partition(".")[0]))
        for text in set(re.findall(rb"(%b(?:\.\w+)+)\0" % top, data)):
            yield from with_parents(os.fsdecode(text))
        for name in self._failing if hides else ():
            package, _, last = name.rpartition(".")
            is_beside = package == importer.rpartition(".")[0]
            if os.fsencode(last if is_beside else name) in data:
                yield name
