"""The conventions that Linux and macOS share."""

import re
from collections.abc import Iterable, Iterator

from wheelfix.formats.unix_names import has_abi_suffix, original_names
from wheelfix.model.binary import Image, Linkage, Role
from wheelfix.model.graph import Attempt, Loaded, Location, SharedObject
from wheelfix.model.package import Contents, Member
from wheelfix.model.pythons import GRAALPY, PYPY, Python
from wheelfix.names import version_key
from wheelfix.resolving.context.loader import Loader
from wheelfix.resolving.context.system import Naming

_ANY_ORIGIN = r"\$ORIGIN|\$\{ORIGIN\}|@loader_path"


class UnixNaming(Naming):
    """The rules for library file names that Linux and macOS share."""

    def original_names(self, file_name: str) -> list[str]:
        return original_names(file_name)

    def version(self, file_name: str) -> tuple[int, ...]:
        return version_key(file_name.partition(".so")[2])

    def is_surely_a_module(self, file_name: str) -> bool:
        return has_abi_suffix(file_name)

    def ends_as_a_library(self, file_name: str) -> bool:
        return file_name.endswith((".so", ".dylib"))


def unix_module_suffixes(python: Python, platform: str) -> list[str]:
    """Return a Python's suffixes for modules. `platform` is CPython's word, such as darwin."""
    # PyPy and GraalPy have changed how they spell platforms, so any spelling passes.
    own = f".{python.abi.replace('_', '-')}-*"
    if python.implementation == PYPY:
        return [f"{own}.so"]
    if python.implementation == GRAALPY:
        return [f"{own}.so", f"{own}.dylib", ".so"]
    # Since 3.8, a debug build also takes the modules of a release build.
    flags = [python.flags, python.flags.replace("d", "")] if python.minor >= 8 else [python.flags]
    abis = [f"cpython-3{python.minor}{each}-{platform}" for each in dict.fromkeys(flags)]
    if not python.knows_abi3t:
        abis.append("abi3")
    else:
        stable = ["abi3t"] if "t" in python.flags else ["abi3", "abi3t"]
        abis += [name for abi in stable for name in (f"{abi}-{platform}", abi)]
    return [*(f".{abi}.so" for abi in abis), ".so"]


class UnixLoader(Loader):
    """A loader that follows the search paths recorded in binaries, as ld.so and dyld do."""

    any_searched_name = "any"

    def respell(self, entry: str) -> str:
        return re.sub(_ANY_ORIGIN, self.origin, entry)

    def handed_down(self, holder: Loaded) -> Iterable[Attempt]:
        if not self.inherits(holder.binary) or not holder.binary.image.linkage.search_paths:
            return ()
        return self.attempts(self.any_searched_name, Loaded(holder.binary, holder.path), None)

    def host_process(self, module: Loaded, contents: Contents) -> Loaded | None:
        """Return the python program whose search paths an extension module inherits, or None.

        In a shared prefix such as conda's, that is a stand-in with a search path to lib/. Elsewhere
        it is the Python of the environment that is being checked, if there is one.
        """
        if not contents.traits.shares_prefix:
            return self.host_of_library(module, contents)
        linkage = Linkage(search_paths=(f"{contents.root}/lib",))
        image = Image(arch=module.binary.image.arch, role=Role.EXECUTABLE, linkage=linkage)
        member = Member("bin/python", f"{contents.root}/bin/python")
        return Loaded(SharedObject(member, image, Location.PROMISED))

    def host_of_library(self, library: Loaded, contents: Contents) -> Loaded | None:
        """Return the Python of the environment being checked; None if it has none for this CPU."""
        if not (host := contents.host) or not host.binary:
            return None
        for image in host.binary.images:
            if image.arch == library.binary.image.arch:
                return Loaded(SharedObject(host, image, Location.PROMISED))
        return None


def loader_chain(requester: Loaded, program: Loaded | None) -> Iterator[Loaded]:
    """Yield the binaries whose search paths may find a library for `requester`, in search order.

    The requester comes first, then what loaded it, up to the entry point, and last the program.
    """
    yield requester
    yield from requester.ancestors_with_search_paths()
    if program and program is not requester.root:
        yield program
