"""The conventions that Linux and macOS share."""

from collections.abc import Container, Iterable, Iterator

from wheelfix.model.binary import Image, Linkage, Role
from wheelfix.model.graph import Attempt, Location, Mapped, SharedObject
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
    parts = names[0].split(".")
    words = len(parts)  # where the run of plain words at the end begins
    while words > 1 and parts[words - 1].replace("_", "0").isalnum():
        words -= 1
    for place in range(words, len(parts)):
        if parts[place] == "so" and (place > 1 or parts[0]):
            ends = range(len(parts) - 1, place + 1, -1)
            return names + [".".join(parts[:end]) for end in ends]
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
    any_searched_name = "any"

    def handed_down(self, holder: Mapped) -> Iterable[Attempt]:
        if not self.inherits(holder.binary) or not holder.binary.image.linkage.search_paths:
            return ()
        return self.attempts(self.any_searched_name, Mapped(holder.binary, holder.path), None)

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


def lineage(requester: Mapped, program: Mapped | None) -> Iterator[Mapped]:
    """Those whose search paths a loader may use, in order: up to an entry, then the program."""
    yield requester
    yield from requester.holders_above()
    if program and program is not requester.root:
        yield program
