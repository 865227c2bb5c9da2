"""Which of a package's files are extension modules, and which of them each Python takes."""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import chain
from typing import NamedTuple

from wheelfix.grouping import grouped
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.model.pythons import Python
from wheelfix.resolving.context.context import Context
from wheelfix.rules.shared.admitted_pythons import tagged_pythons

# As in py39/core.pyd or core_311.pyd, of which the package's own code picks one.
_VERSION_IN_A_NAME = r"(?<!\d)3[._]?([5-9]|1\d)t?(?!\d)"
# Only a module's init function calls these. The patterns allow for PyPy's and Mach-O's prefixes.
_MAKES_A_MODULE = r"_?(Py)?PyModule(_Create2|Def_Init)"
_LARGEST_STUB = 1 << 18
_INIT_FUNCTION = r"_?((PyInit|PyModExport)U?_\w+)"


class ModuleFile(NamedTuple):
    """A binary that may be meant as an extension module, and the module that it would be."""

    binary: SharedObject
    path: str  # the installed path at which Python looks for the module, without a suffix

    @property
    def name(self) -> str:
        """The last part of the module's name, which its init function is named after."""
        return posixpath.basename(self.path.removesuffix("/__init__"))

    def init_functions(self, python: Python | None = None) -> list[str]:
        """Return the functions of which a Python, or any, needs one to start the module."""
        if self.name.isascii():
            ending = f"_{self.name}"
        else:
            ending = "U_" + self.name.encode("punycode").decode().replace("-", "_")
        knows_both = python is None or python.knows_abi3t
        return [f"PyInit{ending}", f"PyModExport{ending}"] if knows_both else [f"PyInit{ending}"]

    @property
    def has_its_init_function(self) -> bool:
        """Whether the file itself exports an init function for the module's name."""
        return any(map(self.binary.image.exports_c_name, self.init_functions()))

    def exported_init_functions(self) -> list[str]:
        """Return the init functions that the file exports, for whichever modules."""
        names = (name for name in self.binary.image.exports if "Py" in name[:3])
        return sorted(found[1] for name in names if (found := re.fullmatch(_INIT_FUNCTION, name)))


def module_files(context: Context, graph: Graph) -> list[list[ModuleFile]]:
    """Return the files that may be modules, grouped so that each Python needs one of a group."""
    binaries = (b for b in graph.shipped if b.in_package and not b.is_program)
    files = (file for binary in binaries for file in _readings(context, graph, binary))
    groups = grouped(
        files, lambda file: (re.sub(_VERSION_IN_A_NAME, "", file.path), file.binary.image.arch)
    )
    return list(groups.values())


def _readings(context: Context, graph: Graph, binary: SharedObject) -> Iterator[ModuleFile]:
    """Yield the modules that a binary may be meant as. That is none for most libraries."""
    stem = binary.file_name.partition(".")[0]
    folders = import_path(binary.path).split("/")[:-1]
    if not import_path(binary.path) or not all(re.fullmatch(r"\w+", p) for p in (*folders, stem)):
        return
    file = ModuleFile(binary, f"{binary.directory}/{stem}")
    if file.has_its_init_function:
        if binary.is_module or binary not in graph.needed:
            yield file
    elif binary not in graph.needed and _is_meant_as_a_module(context, file):
        yield file
        # CMake and cargo put a library's prefix before the name.
        bare = file._replace(path=f"{binary.directory}/{stem.removeprefix(context.naming.prefix)}")
        if bare.has_its_init_function:
            yield bare


def _is_meant_as_a_module(context: Context, file: ModuleFile) -> bool:
    """Has the file an ABI tag, another module's init function, or a call that makes a module?"""
    has_abi_tag = context.naming.is_surely_a_module(file.binary.file_name)
    return has_abi_tag or bool(file.exported_init_functions()) or _makes_a_module(file.binary)


def is_a_stub(binary: SharedObject) -> bool:
    """Is it a module with hardly any code, which takes its init function from another's capsule?"""
    if not binary.in_package or not binary.is_module or binary.member.size > _LARGEST_STUB:
        return False
    return bool(_calls(binary, "PyCapsule_")) and not _makes_a_module(binary)


def _makes_a_module(binary: SharedObject) -> bool:
    return any(re.fullmatch(_MAKES_A_MODULE, name) for name in _calls(binary, "PyModule"))


def _calls(binary: SharedObject, word: str) -> list[str]:
    """Return the imported names that have the word, whether or not they name a library."""
    names = chain(binary.image.import_names, binary.image.c_names_from_anywhere())
    return [name for name in names if word in name]


def import_path(path: str) -> str:
    """Return the part of an installed path below site-packages, or "" if it is not there."""
    _, found, rest = path.rpartition("/site-packages/")
    return rest if found else ""


def has_version_in_its_name(binary: SharedObject) -> bool:
    """Does a module's name or folder say which version of Python it is for?"""
    folder, _, file_name = import_path(binary.path).rpartition("/")
    return bool(re.search(_VERSION_IN_A_NAME, f"{folder}/{file_name.partition('.')[0]}"))


def finds(context: Context, python: Python, binary: SharedObject) -> bool:
    """Does the file's name end in one of the suffixes that this Python looks for?"""
    return _rank(context, python, binary) is not None


def taken_by(context: Context, python: Python, files: list[ModuleFile]) -> ModuleFile | None:
    """Return the one of a module's files that a Python imports, or None if it finds none."""
    found = [
        (rank, file)
        for file in files
        if (rank := _rank(context, python, file.binary)) is not None
        and file.binary.path.startswith(f"{file.path}.")
    ]
    return min(found, key=lambda pair: pair[0])[1] if found else None


class Importers:
    """Tells which of the Pythons that a package's tags admit rely on each of its binaries."""

    def __init__(self, context: Context, graph: Graph) -> None:
        self._context, self._pythons = context, tagged_pythons(context.contents)
        self._builds = {f.binary: files for files in module_files(context, graph) for f in files}

    def of(self, binary: SharedObject) -> list[Python]:
        """Return the Pythons that take no other file in the binary's place.

        There are none for a binary with a version in its name, since the package picks among those.
        """
        if has_version_in_its_name(binary):
            return []
        builds = self._builds.get(binary, [])
        taken = ((python, taken_by(self._context, python, builds)) for python in self._pythons)
        # Of several builds, a Python that finds none has no more use for one than for another.
        is_alone = len(builds) < 2
        return [python for python, file in taken if (file.binary is binary if file else is_alone)]

    def spare_builds(self) -> set[SharedObject]:
        """Return the files that no Python takes, of the modules for which some Python takes one."""
        return {
            binary
            for binary, builds in self._builds.items()
            if not self.of(binary) and any(self.of(file.binary) for file in builds)
        }


def _rank(context: Context, python: Python, binary: SharedObject) -> int | None:
    """Return the place of the file's suffix in a Python's list, or None if it is not there."""
    suffix = context.naming.as_needed("." + binary.file_name.partition(".")[2])
    globs = enumerate(context.system.module_suffixes(python))
    return next((rank for rank, glob in globs if fnmatchcase(suffix, glob)), None)
