"""The conventions that Linux and macOS share."""

import re
from collections.abc import Container

from wheelfix.model.binary import Image, Linkage, Role
from wheelfix.model.graph import Location, Mapped, SharedObject
from wheelfix.model.package import Contents, Member
from wheelfix.names import version_key, without_hashes
from wheelfix.patterns import lazy_pattern
from wheelfix.systems.base import Naming
from wheelfix.systems.loader import Loader

_ABI_SUFFIX = lazy_pattern(r"\.(cpython-[^.]+|abi3t?|pypy[^.]+|graalpy[^.]+)\.so$")


def is_extension_module(file_name: str, exports: Container[str], prefix: str = "") -> bool:
    """`prefix` is what the format puts before the name of a C function."""
    stem = file_name.partition(".")[0]
    initialisers = (f"{prefix}PyInit_{stem}", f"{prefix}PyModExport_{stem}")
    initialises = file_name.endswith(".so") and any(name in exports for name in initialisers)
    return initialises or bool(_ABI_SUFFIX.search(file_name))


def without_abi_suffix(path: str) -> str:
    return _ABI_SUFFIX.sub("", path) or path


def original_names(file_name: str) -> list[str]:
    """For libpq-a17e3caa.so.5.17: libpq.so.5.17, then libpq.so.5."""
    names = [without_hashes(file_name)]
    while shorter := re.fullmatch(r"(.+\.so(?:\.\w+)+)\.\w+", names[-1]):
        names.append(shorter[1])
    return names


class UnixNaming(Naming):
    def original_names(self, file_name: str) -> list[str]:
        return original_names(file_name)

    def version(self, file_name: str) -> tuple[int, ...]:
        return version_key(file_name.partition(".so")[2])

    def is_surely_a_module(self, file_name: str) -> bool:
        return bool(_ABI_SUFFIX.search(file_name))

    def ends_as_a_library(self, file_name: str) -> bool:
        return file_name.endswith((".so", ".dylib"))


class UnixLoader(Loader):
    def host_process(self, module: Mapped, contents: Contents) -> Mapped | None:
        """A prefix's own python has a search path to lib/, which its extension modules inherit."""
        if not contents.traits.shares_prefix:
            return self.host_of_library(module, contents)
        linkage = Linkage(search_paths=(f"{contents.root}/lib",))
        image = Image(arch=module.binary.image.arch, role=Role.EXECUTABLE, linkage=linkage)
        member = Member("bin/python", f"{contents.root}/bin/python")
        return Mapped(SharedObject(member, image, Location.PROMISED))

    def host_of_library(self, library: Mapped, contents: Contents) -> Mapped | None:
        """An installed project's libraries are opened by the environment's Python."""
        if not (host := contents.host) or not host.binary:
            return None
        for image in host.binary.images:
            if image.arch == library.binary.image.arch:
                return Mapped(SharedObject(host, image, Location.PROMISED))
        return None


def lineage(requester: Mapped, program: Mapped | None) -> list[Mapped]:
    """Those whose search paths a loader may use, in order: up to an entry, then the program."""
    chain = requester.ancestry()
    if program and program not in chain:
        chain.append(program)
    return chain
