"""The directories that a Linux loader searches by default, as configured on this machine."""

import glob
import os
from collections.abc import Iterator

from wheelfix.formats.elf.cpus import CPUS, Cpu
from wheelfix.host.source import read_if_readable


def system_directories(root: str, arch: str, libc: str) -> list[str]:
    """Return the directories that the loader searches by default, under the sysroot `root`."""
    cpu = CPUS.get(arch)
    directories = _musl_defaults(root, cpu) if libc == "musl" else _glibc_defaults(root, cpu)
    return [_rooted(root, directory) for directory in directories]


def _musl_defaults(root: str, cpu: Cpu | None) -> list[str]:
    listed = _words(f"{root}/etc/ld-musl-{cpu.musl if cpu else ''}.path")
    directories = [directory for word in listed for directory in word.split(":")]
    return directories or ["/lib", "/usr/local/lib", "/usr/lib"]


def _glibc_defaults(root: str, cpu: Cpu | None) -> list[str]:
    directories = list(_configured(root, "/etc/ld.so.conf", set()))
    if cpu:
        directories += [f"/lib/{cpu.multiarch}", f"/usr/lib/{cpu.multiarch}"]
    if cpu and cpu.wide:
        directories += ["/lib64", "/usr/lib64"]
    return [*directories, "/lib", "/usr/lib"]


def _rooted(root: str, path: str) -> str:
    # A compatibility layer, such as Gentoo Prefix, lists paths that already start with its root. A
    # sysroot for cross-compiling lists them without it.
    return path if path.startswith(f"{root}/") else root + path


def _configured(root: str, file: str, seen: set[str]) -> Iterator[str]:
    """Yield the directories that an ld.so.conf file lists, following its `include` lines."""
    path = os.path.realpath(_rooted(root, file))
    if path in seen:
        return
    seen.add(path)
    words = iter(_words(path))
    for word in words:
        if word == "include":
            pattern = os.path.join(os.path.dirname(file), next(words, ""))
            for included in sorted(glob.glob(_rooted(root, pattern))):
                yield from _configured(root, included, seen)
        elif word.startswith("/"):
            yield word


def _words(path: str) -> list[str]:
    lines = os.fsdecode(read_if_readable(path) or b"").splitlines()
    return [word for line in lines for word in line.partition("#")[0].split()]
