"""Models of the real loaders. They suggest paths, and never touch a file."""

from wheelfix.loaders.base import Loader
from wheelfix.loaders.dyld import Dyld
from wheelfix.loaders.glibc import Glibc
from wheelfix.loaders.musl import Musl
from wheelfix.model.binary import Format
from wheelfix.platforms.target import Target


def loader_for(target: Target) -> Loader:
    if target.format is Format.MACHO:
        return Dyld()
    return Musl() if target.libc == "musl" else Glibc()
